"""Calls the webhooks that a write matches: those that mutate one after another, those that validate all at once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kubeling._apimachinery.errors import forbidden, internal_error, invalid
from kubeling._apimachinery.field_errors import Invalid
from kubeling._apimachinery.objects import Obj, name_of, same
from kubeling._apimachinery.resources import MUTATING_WEBHOOKS, SERVICES, VALIDATING_WEBHOOKS, Ref, Resource
from kubeling._apimachinery.text import printable, quote
from kubeling._apiserver.admission.chain import AdmissionAttributes, AdmissionOperation, AdmissionPlugin
from kubeling._apiserver.admission.dynamic import admission_response
from kubeling._apiserver.admission.dynamic.admission_request import converted, request_for
from kubeling._apiserver.admission.dynamic.matcher import Matcher
from kubeling._apiserver.registry import decode
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.webhook_client import BundleError, Offline, PassedOver, WebhookError, is_ignored, post_review
from kubeling._util.concurrency import in_batches
from kubeling._util.log import log

if TYPE_CHECKING:
    from kubeling._apiserver.registry.registry import Registry


class _Webhook:
    def __init__(self, registry: Registry, configuration: Ref, spec: Obj) -> None:
        self._registry, self._configuration, self._spec = registry, configuration, spec
        self._criteria = Matcher(registry, spec, spec.get("rules", ()))
        self.name: str = spec["name"]
        self.key = configuration.name, self.name
        self.is_reinvoked = spec.get("reinvocationPolicy") == "IfNeeded"

    async def wanted(self, review: AdmissionAttributes) -> tuple[ServedResource, Obj] | None:
        """The version in which it sees this write and the request to send, if it is to be called."""
        if not (served := self._criteria.match(review)):
            return None
        services, call = self._registry.services, review.call
        is_passed_over = is_ignored(self._spec["clientConfig"], services)
        if is_passed_over and not isinstance(services, Offline):
            return None
        request = await request_for(review, served)
        if "matchConditions" in self._spec and not self._conditions_hold(review, request):
            return None
        if isinstance(services, Offline):
            target = Ref(call.served.resource, call.namespace, review.name)
            services.passed_over.append(PassedOver(self._configuration, self.name, review.operation, target))
            return None
        return served, request

    async def ask(self, review: AdmissionAttributes, request: Obj) -> admission_response.AdmissionResponse:
        """Raises `ApiError` for a denial, and `WebhookError`."""
        spec, registry = self._spec, self._registry
        version = next(each for each in spec["admissionReviewVersions"] if each in ("v1", "v1beta1"))
        request = {"uid": registry.environment.random.uid(), **request}
        sent = {"kind": "AdmissionReview", "apiVersion": f"admission.k8s.io/{version}", "request": request}
        config, seconds = spec["clientConfig"], spec["timeoutSeconds"]
        exists = "service" in config and bool(registry.lister.get(SERVICES.ref({"metadata": config["service"]})))
        try:
            answer = await post_review(config, sent, registry.services, seconds, service_exists=exists)
        except WebhookError as error:
            step = "could not get REST client" if isinstance(error, BundleError) else "failed to call webhook"
            raise WebhookError(f"{step}: {error}") from None
        response = admission_response.response_in(
            answer, sent, may_patch=self._configuration.resource == MUTATING_WEBHOOKS
        )
        for warning in response.warnings or ():
            review.relay(warning or "")
        if not response.allowed:
            raise admission_response.denial(self.name, response)
        return response

    @contextlib.contextmanager
    def failure_policy(self) -> Iterator[None]:
        try:
            yield
        except WebhookError as error:
            problem = f"failed calling webhook {quote(self.name)}: {error}"
            if self._spec["failurePolicy"] != "Ignore":
                raise internal_error(problem) from None
            log.info("%s", printable(problem))

    def _conditions_hold(self, review: AdmissionAttributes, request: Obj) -> bool:
        from kubeling._apiserver.admission.dynamic import evaluation
        from kubeling._schema.cel.admission_env import CelEnvironment

        # Unlike the webhook, its conditions are told of the resource that was asked for.
        request = {**request, "resource": request["requestResource"]}
        inputs = evaluation.inputs_of(request)
        inputs |= evaluation.authorizer_inputs(self._registry.authorizer, review.call.user, request)
        try:
            return evaluation.conditions_hold(self._spec["matchConditions"], CelEnvironment(), inputs)
        except evaluation.ExpressionError as error:
            if self._spec["failurePolicy"] == "Ignore":
                return False
            raise forbidden(review.call.served.resource, review.requested_name, str(error)) from None


class _Webhooks(AdmissionPlugin):
    def __init__(self, registry: Registry, resource: Resource) -> None:
        self._webhooks = [
            _Webhook(registry, resource.ref(configuration), spec)
            for configuration in sorted(registry.lister.list(resource), key=name_of)
            for spec in configuration.get("webhooks", ())
        ]

    def handles(self, operation: AdmissionOperation, resource: Resource, subresource: str) -> bool:
        """No webhook can stand in the way of its own removal."""
        return resource.group != MUTATING_WEBHOOKS.group


class MutatingWebhooks(_Webhooks):
    def __init__(self, registry: Registry) -> None:
        super().__init__(registry, MUTATING_WEBHOOKS)

    async def mutate(self, review: AdmissionAttributes) -> None:
        is_second_pass = review.needs_second_pass
        for webhook in self._webhooks:
            if is_second_pass and same(review.left_by.get(webhook.key, review.object), review.object):
                continue
            if wanted := await webhook.wanted(review):
                with webhook.failure_policy():
                    await _mutate(webhook, review, *wanted)
                if webhook.is_reinvoked:
                    review.left_by[webhook.key] = review.object


async def _mutate(webhook: _Webhook, review: AdmissionAttributes, served: ServedResource, request: Obj) -> None:
    call, response = review.call, await webhook.ask(review, request)
    if not response.patch:
        return
    obj = admission_response.patched(webhook.name, response, request["object"], served.scopes[call.subresource].codec)
    if obj := await converted(obj, served, call.served, call.subresource):
        review.object = _in_place(review, obj) if "metadata" in obj else obj
        review.needs_second_pass = True


def _in_place(review: AdmissionAttributes, obj: Obj) -> Obj:
    """A webhook may name a new object, but neither rename nor move one."""
    resource = review.call.served.resource
    if review.old and name_of(obj) != review.name:
        error = Invalid("metadata.name", name_of(obj), "field is immutable")
        # Kubernetes finds it twice.
        raise invalid(resource.group, resource.kind, name_of(obj), [error, error])
    return decode.placed(review.call, obj)


class ValidatingWebhooks(_Webhooks):
    def __init__(self, registry: Registry) -> None:
        super().__init__(registry, VALIDATING_WEBHOOKS)

    async def validate(self, review: AdmissionAttributes) -> None:
        async def ask(due: tuple[_Webhook, Obj]) -> None:
            webhook, request = due
            with webhook.failure_policy():
                await webhook.ask(review, request)

        await in_batches(ask, [(each, wanted[1]) for each in self._webhooks if (wanted := await each.wanted(review))])
