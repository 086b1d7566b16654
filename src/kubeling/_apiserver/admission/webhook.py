"""Calls the webhooks that a write matches: those that mutate one after another, those that validate all at once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import msgspec

from kubeling._apimachinery.errors import ApiError, error_from_status, forbidden, internal_error, invalid
from kubeling._apimachinery.field_errors import Invalid
from kubeling._apimachinery.objects import Obj, dig, name_of, same
from kubeling._apimachinery.resources import (
    MUTATING_WEBHOOKS,
    SERVICES,
    VALIDATING_WEBHOOKS,
    Ref,
    Resource,
    qualified_kind,
)
from kubeling._apimachinery.text import printable, quote
from kubeling._apiserver.admission.chain import AdmissionAttributes, AdmissionOperation, AdmissionPlugin
from kubeling._apiserver.admission.dynamic import Matcher, converted, request_for
from kubeling._apiserver.authorization import Authorizer
from kubeling._apiserver.registry import decode
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.codec import Codec
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._apiserver.webhook_client import AdmissionCall, BundleError, WebhookClient, WebhookError
from kubeling._schema.managedfields.manager import with_sound_entries
from kubeling._schema.patch import json_patch
from kubeling._schema.serializer.json_text import TOO_DEEP, read_json
from kubeling._util.concurrency import in_batches
from kubeling._util.log import log
from kubeling._util.randomness import Randomness

_V1 = "admission.k8s.io/v1"


class _Status(msgspec.Struct):
    """The `status` of an AdmissionResponse."""

    code: int | None = None
    reason: str | None = None
    message: str | None = None
    details: dict[str, Any] | None = None


class AdmissionResponse(msgspec.Struct, rename="camel"):
    """A webhook's verdict (`admissionv1.AdmissionResponse`)."""

    uid: str | None = None
    allowed: bool | None = None
    status: _Status | None = None
    patch: bytes | None = None
    patch_type: str | None = None
    audit_annotations: dict[str, str | None] | None = None
    warnings: list[str | None] | None = None


class _AdmissionReview(msgspec.Struct, rename="camel"):
    """The AdmissionReview that a webhook answers with."""

    api_version: str | None = None
    kind: str | None = None
    response: AdmissionResponse | None = None


def _response_in(answer: Obj, sent: Obj, *, may_patch: bool) -> AdmissionResponse:
    """Raises `WebhookError`."""
    try:
        review = msgspec.convert(answer, _AdmissionReview)
    except msgspec.ValidationError as error:
        raise WebhookError(f"failed to call webhook: json: cannot unmarshal the answer: {error}") from None
    if review.response is None:
        raise WebhookError("received invalid webhook response: webhook response was absent")
    if sent["apiVersion"] != _V1:
        # The older version asks for nothing more, and has only one type of patch.
        return msgspec.structs.replace(review.response, patch_type="JSONPatch")
    if problem := _identity_problem(review, review.response, sent) or _patch_problem(review.response, may_patch):
        raise WebhookError(f"received invalid webhook response: {problem}")
    return review.response


def _identity_problem(review: _AdmissionReview, response: AdmissionResponse, sent: Obj) -> str:
    if response.uid != (uid := sent["request"]["uid"]):
        return f"expected response.uid={quote(uid)}, got {quote(response.uid or '')}"
    if (review.api_version, review.kind) != (_V1, sent["kind"]):
        actual = qualified_kind(review.api_version or "", review.kind or "")
        return f"expected webhook response of {_V1}, Kind=AdmissionReview, got {actual}"
    return ""


def _patch_problem(response: AdmissionResponse, may_patch: bool) -> str:
    has_type = response.patch_type is not None
    if not may_patch and (response.patch or has_type):
        return f"validating webhook may not return response.{'patch' if response.patch else 'patchType'}"
    if response.patch and not has_type:
        return "webhook returned response.patch but not response.patchType"
    if has_type and not response.patch:
        return "webhook returned response.patchType but not response.patch"
    return 'webhook returned invalid response.patchType of ""' if response.patch_type == "" else ""


def _denial(webhook: str, response: AdmissionResponse) -> ApiError:
    status = response.status or _Status()
    explanation = status.message or status.reason
    message = f"admission webhook {quote(webhook)} denied the request"
    message += f": {explanation}" if explanation else " without explanation"
    code = status.code if status.code and 400 <= status.code <= 999 else 400
    return error_from_status({"message": message, "reason": status.reason or "", "details": status.details}, code)


def _patched(webhook: str, response: AdmissionResponse, obj: Obj | None, codec: Codec) -> Obj | None:
    """The decoded result, or None if nothing changes. Raises `ApiError`, or `WebhookError` if the policy applies."""
    if not (operations := _operations(response)):
        return None
    if obj is None:
        problem = "attempted to modify the object, which is not supported for this operation"
        raise internal_error(f"admission webhook {quote(webhook)} {problem}")
    if response.patch_type != "JSONPatch":
        raise WebhookError(f"unsupported patch type {quote(response.patch_type or '')}")
    try:
        value = json_patch(obj, operations)
        if type(value) is not dict or any(value.get(key, obj[key]) != obj[key] for key in ("apiVersion", "kind")):
            raise ValueError(f"admission webhook {quote(webhook)} made the object something other than a {codec.kind}")
        result = codec.decode(value, obj).object
    except (ValueError, RecursionError) as error:
        raise internal_error(TOO_DEEP if isinstance(error, RecursionError) else str(error)) from None
    if dig(result, "metadata", "managedFields") is not dig(obj, "metadata", "managedFields"):
        result = with_sound_entries(result, obj)
    return None if same(result, obj) else result


def _operations(response: AdmissionResponse) -> list[Obj]:
    try:
        operations = read_json(response.patch) if response.patch else None
        return msgspec.convert([] if operations is None else operations, list[dict[str, Any]])
    except (ValueError, msgspec.ValidationError) as error:
        raise WebhookError(f"received undecodable patch in webhook response: {error}") from None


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
        self._resources = resources

    @cached_property
    def _webhooks(self) -> list[_Webhook]:
        """They are read at the first write that they may see, and not after each of a series of changes to them."""
        kind, lister, resources = self.configured_by, self._lister, self._resources
        return [
            _Webhook(kind.ref(config), spec["name"], spec, Matcher(lister, resources, spec, spec.get("rules", ())))
            for config in sorted(lister.list(kind), key=name_of)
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

    async def _call(self, webhook: _Webhook, attrs: AdmissionAttributes, request: Obj) -> AdmissionResponse:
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
        response = _response_in(answer, review, may_patch=self.configured_by == MUTATING_WEBHOOKS)
        for warning in response.warnings or ():
            attrs.relay_warning(warning or "")
        if audit := attrs.ctx.audit:
            for key, value in (response.audit_annotations or {}).items():
                audit.add(f"{webhook.name}/{key}", audit.unless_confidential(value or ""))
        if not response.allowed:
            raise _denial(webhook.name, response)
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
        for index, webhook in enumerate(self._webhooks):
            key = webhook.configuration.name, webhook.name
            if is_second_pass and same(attrs.left_by.get(key, attrs.object), attrs.object):
                continue
            if matched := await self._match(webhook, attrs):
                place = f"webhook.admission.k8s.io/round_{int(is_second_pass)}_index_{index}"
                with _failure_policy(webhook, attrs, f"mutation.{place}"):
                    await self._call_and_note(webhook, attrs, place, *matched)
                if webhook.spec.get("reinvocationPolicy") == "IfNeeded":
                    attrs.left_by[key] = attrs.object

    async def _call_and_note(
        self, webhook: _Webhook, attrs: AdmissionAttributes, place: str, served: ServedResource, request: Obj
    ) -> None:
        """`place` ends the keys of the audit annotations that tell of this call."""
        audit, before = attrs.ctx.audit, attrs.object
        called = {"configuration": webhook.configuration.name, "webhook": webhook.name}
        try:
            response = await self._call(webhook, attrs, request)
            if response.patch:
                await self._patch(webhook, attrs, served, request, response)
            if audit and audit.has_bodies and not audit.is_confidential and (operations := _operations(response)):
                audit.add_json(f"patch.{place}", {**called, "patch": operations, "patchType": response.patch_type})
        finally:
            if audit:
                audit.add_json(f"mutation.{place}", {**called, "mutated": attrs.object is not before})

    async def _patch(
        self,
        webhook: _Webhook,
        attrs: AdmissionAttributes,
        served: ServedResource,
        request: Obj,
        response: AdmissionResponse,
    ) -> None:
        ctx = attrs.ctx
        obj = _patched(webhook.name, response, request["object"], served.scopes[ctx.subresource].codec)
        if obj := await converted(obj, served, ctx.served, ctx.subresource):
            attrs.object = _in_place(attrs, obj) if "metadata" in obj else obj
            attrs.needs_second_pass = True


class ValidatingWebhooks(_Webhooks):
    """The ValidatingAdmissionWebhook plugin, which calls the matching webhooks all at once."""

    configured_by = VALIDATING_WEBHOOKS

    async def validate(self, attrs: AdmissionAttributes) -> None:
        async def call(due: tuple[int, tuple[_Webhook, Obj]]) -> None:
            index, (webhook, request) = due
            with _failure_policy(webhook, attrs, f"validating.webhook.admission.k8s.io/round_0_index_{index}"):
                await self._call(webhook, attrs, request)

        calls = [(webhook, matched[1]) for webhook in self._webhooks if (matched := await self._match(webhook, attrs))]
        await in_batches(call, list(enumerate(calls)))


@contextlib.contextmanager
def _failure_policy(webhook: _Webhook, attrs: AdmissionAttributes, audit_key: str) -> Iterator[None]:
    try:
        yield
    except WebhookError as error:
        problem = f"failed calling webhook {quote(webhook.name)}: {error}"
        if webhook.spec["failurePolicy"] != "Ignore":
            raise internal_error(problem) from None
        log.info("%s", printable(problem))
        if attrs.ctx.audit:
            attrs.ctx.audit.add(f"failed-open.{audit_key}", webhook.name)


def _in_place(attrs: AdmissionAttributes, obj: Obj) -> Obj:
    """A webhook may name a new object, but neither rename nor move one."""
    resource = attrs.ctx.served.resource
    if attrs.old and name_of(obj) != attrs.name:
        error = Invalid("metadata.name", name_of(obj), "field is immutable")
        # Kubernetes finds it twice.
        raise invalid(resource.group, resource.kind, name_of(obj), [error, error])
    return decode.in_request_namespace(attrs.ctx, obj)
