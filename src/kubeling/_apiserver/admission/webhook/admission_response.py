"""Reads a webhook's AdmissionResponse, and applies its patch."""

from __future__ import annotations

from typing import Any

import msgspec

from kubeling._apimachinery.errors import ApiError, error_from_status, internal_error
from kubeling._apimachinery.objects import Obj, dig, same
from kubeling._apimachinery.resources import qualified_kind
from kubeling._apimachinery.text import quote
from kubeling._apiserver.registry.codec import Codec
from kubeling._apiserver.webhook_client import WebhookError
from kubeling._schema.managedfields.manager import with_sound_entries
from kubeling._schema.patch import json_patch
from kubeling._schema.serializer.json_text import TOO_DEEP, read_json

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


def response_in(answer: Obj, sent: Obj, *, may_patch: bool) -> AdmissionResponse:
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


def denial(webhook: str, response: AdmissionResponse) -> ApiError:
    status = response.status or _Status()
    explanation = status.message or status.reason
    message = f"admission webhook {quote(webhook)} denied the request"
    message += f": {explanation}" if explanation else " without explanation"
    code = status.code if status.code and 400 <= status.code <= 999 else 400
    return error_from_status({"message": message, "reason": status.reason or "", "details": status.details}, code)


def patched(webhook: str, response: AdmissionResponse, obj: Obj | None, codec: Codec) -> Obj | None:
    """The decoded result, or None if nothing changes. Raises `ApiError`, or `WebhookError` if the policy applies."""
    if not (operations := _operations(response)):
        return None
    if obj is None:
        raise internal_error(
            f"admission webhook {quote(webhook)} attempted to modify the object, "
            "which is not supported for this operation"
        )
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
