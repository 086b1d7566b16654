"""Calls the webhooks that a write matches: those that mutate one after another, those that validate all at once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from kubeling._apimachinery.errors import forbidden, internal_error, invalid
from kubeling._apimachinery.field_errors import Invalid
from kubeling._apimachinery.objects import Obj, name_of, same
from kubeling._apimachinery.resources import MUTATING_WEBHOOKS, SERVICES, VALIDATING_WEBHOOKS, Ref, Resource
from kubeling._apimachinery.text import printable, quote
from kubeling._apiserver.admission.admission_request import converted, request_for
from kubeling._apiserver.admission.chain import AdmissionAttributes, AdmissionOperation, AdmissionPlugin
from kubeling._apiserver.admission.matcher import Matcher
from kubeling._apiserver.admission.webhook import admission_response
from kubeling._apiserver.authorization.authorizer import Authorizer
from kubeling._apiserver.registry import decode
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._apiserver.webhook_client import AdmissionCall, BundleError, WebhookClient, WebhookError
from kubeling._util.concurrency import in_batches
from kubeling._util.log import log
from kubeling._util.randomness import Randomness


class _Webhook(NamedTuple):
    """One webhook of a configuration."""

    configuration: Ref
    name: str
    spec: Obj
    matcher: Matcher


class _Webhooks(AdmissionPlugin):
    """The base of the two webhook plugins (`generic.Webhook`)."""

    configured_by: ClassVar[Resource]

    def __init__(
        self,
        lister: StoreLister,
        resources: ServedResources,
        authorizer: Authorizer,
        client: WebhookClient,
        random: Randomness,
    ) -> None:
        self._lister, self._authorizer, self._client, self._random = lister, authorizer, client, random
        self._webhooks = [
            _Webhook(
                self.configured_by.ref(config),
                spec["name"],
                spec,
                Matcher(lister, resources, spec, spec.get("rules", ())),
            )
            for config in sorted(lister.list(self.configured_by), key=name_of)
            for spec in config.get("webhooks", ())
        ]

    def handles(self, operation: AdmissionOperation, resource: Resource, subresource: str) -> bool:
        """No webhook can stand in the way of its own removal."""
        return resource.group != MUTATING_WEBHOOKS.group

    async def _match(self, webhook: _Webhook, attrs: AdmissionAttributes) -> tuple[ServedResource, Obj] | None:
        """The version in which the webhook sees this write and the request to send, if it is to be called."""
        if not (served := webhook.matcher.match(attrs)) or self._client.is_ignored(webhook.spec["clientConfig"]):
            return None
        request = await request_for(attrs, served)
        if "matchConditions" in webhook.spec and not self._conditions_hold(webhook, attrs, request):
            return None
        return served, request

    async def _call(
        self, webhook: _Webhook, attrs: AdmissionAttributes, request: Obj
    ) -> admission_response.AdmissionResponse:
        """Raises `ApiError` for a denial, and `WebhookError` for a failure."""
        version = next(name for name in webhook.spec["admissionReviewVersions"] if name in ("v1", "v1beta1"))
        request = {"uid": self._random.uid(), **request}
        review = {"kind": "AdmissionReview", "apiVersion": f"admission.k8s.io/{version}", "request": request}
        service = webhook.spec["clientConfig"].get("service")
        exists = bool(service and self._lister.find(SERVICES, service["namespace"], service["name"]))
        target = Ref(attrs.ctx.served.resource, attrs.ctx.namespace, attrs.name)
        call = AdmissionCall(webhook.configuration, webhook.name, attrs.operation, target)
        try:
            answer = await self._client.admit(call, webhook.spec, review, service_exists=exists)
        except WebhookError as error:
            step = "could not get REST client" if isinstance(error, BundleError) else "failed to call webhook"
            raise WebhookError(f"{step}: {error}") from None
        response = admission_response.response_in(answer, review, may_patch=self.configured_by == MUTATING_WEBHOOKS)
        for warning in response.warnings or ():
            attrs.relay_warning(warning or "")
        if not response.allowed:
            raise admission_response.denial(webhook.name, response)
        return response

    def _conditions_hold(self, webhook: _Webhook, attrs: AdmissionAttributes, request: Obj) -> bool:
        from kubeling._apiserver.admission import cel_evaluation
        from kubeling._schema.cel.admission_env import CelEnvironment

        # Unlike the webhook, its conditions are told of the resource that was asked for.
        request = {**request, "resource": request["requestResource"]}
        inputs = cel_evaluation.inputs_of(request)
        inputs |= cel_evaluation.authorizer_inputs(self._authorizer, attrs.ctx.user, request)
        try:
            return cel_evaluation.conditions_hold(webhook.spec["matchConditions"], CelEnvironment(), inputs)
        except cel_evaluation.ExpressionError as error:
            if webhook.spec["failurePolicy"] == "Ignore":
                return False
            raise forbidden(attrs.ctx.served.resource, attrs.requested_name, str(error)) from None


class MutatingWebhooks(_Webhooks):
    """The MutatingAdmissionWebhook plugin, which calls the matching webhooks one after another."""

    configured_by = MUTATING_WEBHOOKS

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        is_second_pass = attrs.needs_second_pass
        for webhook in self._webhooks:
            key = webhook.configuration.name, webhook.name
            if is_second_pass and same(attrs.left_by.get(key, attrs.object), attrs.object):
                continue
            if matched := await self._match(webhook, attrs):
                with _failure_policy(webhook):
                    await self._call_and_patch(webhook, attrs, *matched)
                if webhook.spec.get("reinvocationPolicy") == "IfNeeded":
                    attrs.left_by[key] = attrs.object

    async def _call_and_patch(
        self, webhook: _Webhook, attrs: AdmissionAttributes, served: ServedResource, request: Obj
    ) -> None:
        ctx, response = attrs.ctx, await self._call(webhook, attrs, request)
        if not response.patch:
            return
        obj = admission_response.patched(
            webhook.name, response, request["object"], served.scopes[ctx.subresource].codec
        )
        if obj := await converted(obj, served, ctx.served, ctx.subresource):
            attrs.object = _in_place(attrs, obj) if "metadata" in obj else obj
            attrs.needs_second_pass = True


class ValidatingWebhooks(_Webhooks):
    """The ValidatingAdmissionWebhook plugin, which calls the matching webhooks all at once."""

    configured_by = VALIDATING_WEBHOOKS

    async def validate(self, attrs: AdmissionAttributes) -> None:
        async def call(due: tuple[_Webhook, Obj]) -> None:
            webhook, request = due
            with _failure_policy(webhook):
                await self._call(webhook, attrs, request)

        calls = [(webhook, matched[1]) for webhook in self._webhooks if (matched := await self._match(webhook, attrs))]
        await in_batches(call, calls)


@contextlib.contextmanager
def _failure_policy(webhook: _Webhook) -> Iterator[None]:
    try:
        yield
    except WebhookError as error:
        problem = f"failed calling webhook {quote(webhook.name)}: {error}"
        if webhook.spec["failurePolicy"] != "Ignore":
            raise internal_error(problem) from None
        log.info("%s", printable(problem))


def _in_place(attrs: AdmissionAttributes, obj: Obj) -> Obj:
    """A webhook may name a new object, but neither rename nor move one."""
    resource = attrs.ctx.served.resource
    if attrs.old and name_of(obj) != attrs.name:
        error = Invalid("metadata.name", name_of(obj), "field is immutable")
        # Kubernetes finds it twice.
        raise invalid(resource.group, resource.kind, name_of(obj), [error, error])
    return decode.in_request_namespace(attrs.ctx, obj)
