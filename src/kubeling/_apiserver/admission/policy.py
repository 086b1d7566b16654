"""ValidatingAdmissionPolicy: checks a write against each policy that is bound to it."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from kubeling._apimachinery.errors import ApiError, error_from_status
from kubeling._apimachinery.objects import Obj, edited, labels_of, name_of, with_metadata
from kubeling._apimachinery.resources import (
    NAMESPACES,
    POLICIES,
    POLICY_BINDINGS,
    SECRETS,
    Ref,
    Resource,
    qualified_kind,
)
from kubeling._apimachinery.selectors import Selector
from kubeling._apiserver.admission import cel_evaluation
from kubeling._apiserver.admission.cel_evaluation import BUDGET, BudgetError, Evaluation, ExpressionError
from kubeling._apiserver.admission.chain import AdmissionAttributes, AdmissionOperation, AdmissionPlugin
from kubeling._apiserver.admission.dynamic import Matcher, request_for
from kubeling._apiserver.authorization import Authorizer
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._schema.cel.admission_env import CelEnvironment
from kubeling._schema.cel.types import DYN

_CODES = {"Forbidden": 403, "RequestEntityTooLarge": 413, "Invalid": 422}
_MAX_MESSAGE_BYTES, _MAX_ANNOTATION_LENGTH = 5 * 1024, 10 * 1024

# The distinct values of each of a policy's audit annotations, from all its bindings and parameters.
_Notes = dict[str, dict[str, None]]


class _Failure(NamedTuple):
    """A failed validation, or an error that the failure policy does not ignore."""

    message: str
    reason: str = "Invalid"
    # Otherwise the binding's validation actions say what becomes of it.
    always_denies: bool = False
    # The place of its validation in the policy.
    position: int = 0


class _Binding(NamedTuple):
    """A ValidatingAdmissionPolicyBinding."""

    name: str
    spec: Obj
    matcher: Matcher


class _Policy:
    """A ValidatingAdmissionPolicy with its bindings."""

    def __init__(
        self,
        policy: Obj,
        bindings: Sequence[_Binding],
        lister: StoreLister,
        resources: ServedResources,
        authorizer: Authorizer,
    ) -> None:
        self._bindings, self._lister, self._resources, self._authorizer = bindings, lister, resources, authorizer
        self.name, self._spec = name_of(policy), policy["spec"]
        constraints = self._spec["matchConstraints"]
        self._matcher = Matcher(lister, resources, constraints, constraints["resourceRules"])
        self._environment = self._bare_environment = CelEnvironment(params=DYN if "paramKind" in self._spec else None)
        self._variables = {}
        for variable in self._spec.get("variables") or ():
            self._variables[variable["name"]] = self._environment, variable["expression"]
            self._environment = self._environment.with_variable(variable["name"], variable["expression"])

    async def failures(self, attrs: AdmissionAttributes) -> AsyncIterator[tuple[_Binding | None, _Failure]]:
        kind = self._spec.get("paramKind")
        try:
            if not (served := self._matcher.match(attrs)):
                return
            source = _parameter_source(self._resources, kind) if kind else None
        except (ApiError, ConfigurationError) as error:
            for failure in self._on_error(f"failed to configure policy: {error}", always_denies=True):
                yield None, failure
            return
        request, notes = None, _Notes()
        if attrs.ctx.audit and source and source.resource == SECRETS:
            attrs.ctx.audit.is_confidential = True
        for binding in self._bindings:
            try:
                if not binding.matcher.match(attrs):
                    continue
                all_params = await _parameters(self._lister, source, binding.spec.get("paramRef"), attrs.ctx.namespace)
                request = request or await request_for(attrs, served)
                failures = [found for params in all_params for found in self._evaluate(attrs, request, params, notes)]
            except (ApiError, ConfigurationError) as error:
                failures = self._on_error(f"failed to configure binding: {error}", always_denies=True)
            for failure in failures:
                yield binding, failure
        if audit := attrs.ctx.audit:
            for key, values in notes.items():
                audit.add(f"{self.name}/{key}", audit.unless_confidential(", ".join(values)))

    def _evaluate(self, attrs: AdmissionAttributes, request: Obj, params: Obj | None, notes: _Notes) -> list[_Failure]:
        inputs = {**cel_evaluation.inputs_of(request), "params": params}
        authorizer = cel_evaluation.authorizer_inputs(self._authorizer, attrs.ctx.user, request)
        conditions = self._spec.get("matchConditions", ())
        try:
            if not cel_evaluation.conditions_hold(conditions, self._bare_environment, inputs | authorizer):
                return []
            if namespace := self._lister.get(Ref(NAMESPACES, "", attrs.ctx.namespace)):
                shown = with_metadata(namespace, managedFields=None, ownerReferences=None)
                inputs["namespaceObject"] = edited(shown, apiVersion=None, kind=None)
            return [*self._validate(inputs, authorizer), *self._annotate(inputs, notes)]
        except (ExpressionError, BudgetError) as error:
            return self._on_error(str(error))

    def _validate(self, inputs: Obj, authorizer: Obj) -> Iterator[_Failure]:
        evaluation, messages = (Evaluation(values, self._variables, BUDGET) for values in (inputs | authorizer, inputs))
        for position, validation in enumerate(self._spec.get("validations", ())):
            try:
                if evaluation.value(self._environment, validation["expression"]) is not True:
                    reason = validation.get("reason", "Invalid")
                    yield _Failure(self._message(validation, messages), reason, position=position)
            except ExpressionError as error:
                yield from (failure._replace(position=position) for failure in self._on_error(str(error)))

    def _message(self, validation: Obj, messages: Evaluation) -> str:
        if source := validation.get("messageExpression"):
            with contextlib.suppress(ExpressionError):
                message = str(messages.value(replace(self._environment, has_authorizer=False), source)).strip()
                if message and "\n" not in message and len(message.encode()) <= _MAX_MESSAGE_BYTES:
                    return message
        return str(validation.get("message", f"failed expression: {validation['expression'].strip()}")).strip()

    def _annotate(self, inputs: Obj, notes: _Notes) -> Iterator[_Failure]:
        """An annotation that cannot be evaluated refuses the write, even if the request is not audited."""
        evaluation = Evaluation(inputs, self._variables, BUDGET)
        for annotation in self._spec.get("auditAnnotations", ()):
            try:
                value = evaluation.value(self._environment, annotation["valueExpression"])
                if isinstance(value, str) and value.strip():
                    notes.setdefault(annotation["key"], {})[value.strip()[:_MAX_ANNOTATION_LENGTH]] = None
            except ExpressionError as error:
                yield from self._on_error(str(error), always_denies=True)

    def _on_error(self, message: str, *, always_denies: bool = False) -> list[_Failure]:
        return [] if self._spec["failurePolicy"] == "Ignore" else [_Failure(message, always_denies=always_denies)]


class ValidatingPolicies(AdmissionPlugin):
    """The ValidatingAdmissionPolicy plugin."""

    def __init__(self, lister: StoreLister, resources: ServedResources, authorizer: Authorizer) -> None:
        super().__init__(lister)
        self._resources, self._authorizer = resources, authorizer

    @cached_property
    def _policies(self) -> list[_Policy]:
        """They are read at the first write that they may see, and not after each of a series of changes to them."""
        lister, resources = self._lister, self._resources
        bindings: dict[str, list[_Binding]] = {}
        for binding in lister.list(POLICY_BINDINGS):
            spec = binding["spec"]
            match = spec.get("matchResources", {})
            matcher = Matcher(lister, resources, match, match.get("resourceRules"))
            bindings.setdefault(spec["policyName"], []).append(_Binding(name_of(binding), spec, matcher))
        bound = {name_of(policy): policy for policy in lister.list(POLICIES) if name_of(policy) in bindings}
        return [_Policy(bound[name], bindings[name], lister, resources, self._authorizer) for name in bound]

    def handles(self, operation: AdmissionOperation, resource: Resource, subresource: str) -> bool:
        """No policy can stand in the way of its own removal, or of a question about access."""
        is_review = resource.group in ("authentication.k8s.io", "authorization.k8s.io")
        return not is_review and resource not in (POLICIES, POLICY_BINDINGS)

    async def validate(self, attrs: AdmissionAttributes) -> None:
        refusal = None
        for policy in self._policies:
            async for binding, failure in policy.failures(attrs):
                subject = f"ValidatingAdmissionPolicy '{policy.name}'"
                subject += f" with binding '{binding.name}'" if binding else ""
                actions = binding.spec["validationActions"] if binding and not failure.always_denies else ["Deny"]
                if "Warn" in actions:
                    attrs.relay_warning(f"Validation failed for {subject}: {failure.message}")
                if "Audit" in actions and binding and (audit := attrs.ctx.audit):
                    entry = {
                        "message": audit.unless_confidential(failure.message),
                        "policy": policy.name,
                        "binding": binding.name,
                        "expressionIndex": failure.position,
                        "validationActions": actions,
                    }
                    audit.add_json("validation.policy.admission.k8s.io/validation_failure", [entry])
                if "Deny" in actions and not refusal:
                    message = f"{subject} denied request: {failure.message}"
                    status = attrs.forbidden(message, [{"message": message}]).status
                    refusal = error_from_status({**status, "reason": failure.reason, "code": 0}, _CODES[failure.reason])
        if refusal:
            raise refusal


class ConfigurationError(Exception):
    """A policy or a binding cannot be used as it stands."""


def _parameter_source(resources: ServedResources, kind: Obj) -> ServedResource:
    resource = resources.discovery().for_kind(kind["apiVersion"], kind["kind"])
    if resource is None:
        named = qualified_kind(kind["apiVersion"], kind["kind"])
        raise ConfigurationError(f"failed to find resource referenced by paramKind: '{named}'")
    return resources.available(resource.group, resource.version, resource.plural)


async def _parameters(
    lister: StoreLister, source: ServedResource | None, reference: Obj | None, request_namespace: str
) -> Sequence[Obj | None]:
    """The objects that a binding gives its policy as `params`. A policy without parameters is evaluated once."""
    if not source or not reference:
        return [None]
    namespace = reference.get("namespace", "")
    if source.resource.namespaced:
        if not (namespace := namespace or request_namespace):
            raise ConfigurationError(
                "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources"
            )
    elif namespace:
        raise ConfigurationError("paramRef.namespace must not be provided for a cluster-scoped `paramKind`")
    if "name" in reference:
        record = lister.record(Ref(source.resource, namespace, reference["name"]))
        records = [record] if record else []
    else:
        selector, candidates = Selector.of(reference["selector"]), lister.records(source.resource, namespace)
        records = [candidate for candidate in candidates if selector.matches(labels_of(candidate.object))]
    if not records and reference["parameterNotFoundAction"] == "Deny":
        raise ConfigurationError("no params found for policy binding with `Deny` parameterNotFoundAction")
    return [param.object for param in await source.from_stored(records)]
