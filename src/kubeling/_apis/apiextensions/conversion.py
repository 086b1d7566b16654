"""Checks a definition's `spec.conversion`. Errors name its fields as an earlier version of the API had them."""

from __future__ import annotations

import base64
from collections.abc import Iterator

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apis.validation.field_validators import FieldValidator, one_of, required
from kubeling._apis.validation.webhook_client_config import client_config, review_versions

_AT = Path("spec.conversion")
_CONFIG, _VERSIONS = _AT / "webhookClientConfig", _AT / "conversionReviewVersions"
_BUNDLE = ("spec", "conversion", "webhook", "clientConfig", "caBundle")


def conversion_errors(new: Obj, old: Obj | None) -> Iterator[FieldError]:
    conversion = new["spec"]["conversion"]
    config, versions = (dig(conversion, "webhook", key) for key in ("clientConfig", "conversionReviewVersions"))
    yield from FieldValidator("strategy", required, one_of("None", "Webhook"))(conversion, _AT)
    if conversion["strategy"] != "Webhook":
        unwanted = [_CONFIG] * (config is not None) + [_VERSIONS] * bool(versions)
        yield from (Forbidden(at, "should not be set when strategy is not set to Webhook") for at in unwanted)
        return
    if new["spec"].get("preserveUnknownFields"):
        yield Invalid(_AT / "strategy", "Webhook", "must be None if spec.preserveUnknownFields is true")
    if config is None:
        yield Required(_CONFIG, "required when strategy is set to Webhook")
    else:
        yield from client_config(config, _CONFIG)
    # Installers put in a placeholder for an injector to replace, so only a change for the worse is refused.
    if old and condition_is_true(old, "Established") and (problem := _bundle_problem(new)) and not _bundle_problem(old):
        yield Invalid(_CONFIG / "caBundle", dig(new, *_BUNDLE), f"unable to load root certificates: {problem}")
    yield from review_versions("")(versions, _VERSIONS)


def _bundle_problem(definition: Obj) -> str:
    if not (bundle := dig(definition, *_BUNDLE)):
        return ""
    from cryptography import x509

    try:
        x509.load_pem_x509_certificates(base64.b64decode(bundle))
    except ValueError:
        return "unable to parse bytes as PEM block"
    except x509.InvalidVersion:
        return "failed to parse certificate: x509: invalid version"
    return ""
