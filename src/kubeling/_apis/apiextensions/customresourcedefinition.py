"""CustomResourceDefinitions. Controllers accept their names, and delete their objects when they are deleted.

Validation first lifts whatever all versions have alike into the spec, and reports its errors there, as in Kubernetes.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.conditions import condition_is_true, conditions_of, with_condition
from kubeling._apimachinery.field_errors import ROOT, Duplicate, FieldError, Forbidden, Invalid, Path, Required, TooMany
from kubeling._apimachinery.objects import Obj, annotations_of, dig, finalizers_of, same, with_metadata, with_value
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS
from kubeling._apimachinery.text import quote
from kubeling._apis.apiextensions.schema_validation import schema_errors
from kubeling._apis.strategy import StatusSubresource, Strategy, Termination
from kubeling._apis.validation import fields
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, each, holds, one_of, required, requires
from kubeling._apis.validation.formats import in_one_error, kind_name
from kubeling._apis.validation.go_format import printed
from kubeling._apis.validation.metadata import METADATA
from kubeling._apis.validation.webhook_client_config import client_config, review_versions
from kubeling._helpers.crd import APPROVAL_ANNOTATION, APPROVAL_GUIDE, CLEANUP_FINALIZER, Approval, approval_of
from kubeling._schema.structural import formats
from kubeling._schema.structural.schema import descendants, resolve_field_path

_SPEC = Path("spec")
_MAX_SELECTABLE = 8
_LIFTED = ("schema", "subresources", "additionalPrinterColumns", "selectableFields")
_VERSION = {
    "Name": "",
    **dict.fromkeys(("Served", "Storage", "Deprecated"), False),
    **dict.fromkeys(("DeprecationWarning", "Schema", "Subresources", "AdditionalPrinterColumns", "SelectableFields")),
}
_COLUMN_TYPES = ("boolean", "date", "integer", "number", "string")
_COLUMN_FORMATS = ("byte", "date", "date-time", "double", "float", "int32", "int64", "password")


_label = in_one_error(names.dns_1035_label)
_group_name = fields.in_turn(
    in_one_error(names.dns_subdomain), holds(lambda group: "." in group, "should be a domain with at least one dot")
)


def _list_kind_differs(given: Obj, at: Path) -> Iterator[FieldError]:
    if given["kind"] and given["kind"] == given.get("listKind"):
        yield Invalid(at / "listKind", given["kind"], "kind and listKind may not be the same")


_well_formed_names = all_of(
    FieldValidator("plural", fields.if_set(_label)),
    FieldValidator("singular", _label),
    FieldValidator("kind", fields.if_set(kind_name)),
    FieldValidator("listKind", kind_name),
    FieldValidator("shortNames", each(_label)),
    _list_kind_differs,
    FieldValidator("categories", each(_label)),
)


def _approval_errors(new: Obj, old: Obj | None) -> Iterator[FieldError]:
    approval, at = approval_of(new), (METADATA / "annotations").key(APPROVAL_ANNOTATION)
    if old and approval is approval_of({**old, "spec": new["spec"]}):
        return
    demand = f"protected groups must have approval annotation {quote(APPROVAL_ANNOTATION)}"
    if approval is Approval.MISSING:
        yield Required(at, f"{demand}, see {APPROVAL_GUIDE}")
    elif approval is Approval.INVALID:
        choices = 'with either a URL or a reason starting with "unapproved"'
        yield Invalid(at, annotations_of(new)[APPROVAL_ANNOTATION], f"{demand} {choices}, see {APPROVAL_GUIDE}")


def _one_of_message(choices: tuple[str, ...]) -> str:
    return f"must be one of {','.join(choices)}"


def _json_path(*roots: str) -> Validator:
    def check(path: str, at: Path) -> Iterator[FieldError]:
        if not path.startswith("."):
            yield Invalid(at, path, "must be a simple json path starting with .")
        elif roots and not path.startswith(tuple(f"{root}." for root in roots)):
            yield Invalid(at, path, f"should be a json path under {'either ' * (len(roots) > 1)}{' or '.join(roots)}")

    return check


_column = all_of(
    FieldValidator("name", required),
    FieldValidator(
        "type",
        required.because(_one_of_message(_COLUMN_TYPES)),
        holds(_COLUMN_TYPES.__contains__, _one_of_message(_COLUMN_TYPES)),
    ),
    FieldValidator("format", holds(_COLUMN_FORMATS.__contains__, _one_of_message(_COLUMN_FORMATS))),
    lambda column, at: FieldValidator("JSONPath", required, _json_path())({"JSONPath": column["jsonPath"]}, at),
)
_scale_and_columns = all_of(
    FieldValidator(
        "subresources.scale",
        FieldValidator("specReplicasPath", required, _json_path(".spec")),
        FieldValidator("statusReplicasPath", required, _json_path(".status")),
        FieldValidator("labelSelectorPath", fields.if_set(_json_path(".spec", ".status"))),
    ),
    FieldValidator("additionalPrinterColumns", each(_column)),
)
_identity = all_of(
    FieldValidator("group", required, _group_name),
    FieldValidator("scope", required, one_of("Cluster", "Namespaced")),
    FieldValidator("names", requires("plural", "singular", "kind", "listKind"), _well_formed_names),
)


def _definition_errors(new: Obj, old: Obj | None) -> Iterator[FieldError]:
    yield from _identity(new["spec"], _SPEC)
    yield from _version_errors(new, old)
    yield from _conversion_errors(new, old)
    if old:
        if condition_is_true(old, "Established"):
            yield from fields.immutable("spec.scope", "spec.names.kind")(new, old)
        yield from fields.immutable("spec.group", "spec.names.plural")(new, old)
    yield from FieldValidator("status.acceptedNames", _well_formed_names)(new, ROOT)
    yield from _stored_version_errors(new)
    yield from _approval_errors(new, old)
    if new["spec"].get("preserveUnknownFields"):
        at = _SPEC / "preserveUnknownFields"
        if any("default" in node for node in _nodes(new)):
            yield Invalid(at, True, "must be false in order to use defaults in the schema")
        advice = "set x-kubernetes-preserve-unknown-fields to true in spec.versions[*].schema instead"
        yield Invalid(at, True, f"cannot set to true, {advice}")


def _format_warnings(new: Obj, old: Obj | None) -> Iterator[str]:
    if old and same(_versions(new), _versions(old)):
        return
    known = set(_unrecognized_formats(old)) if old else set()
    yield from (f"unrecognized format {quote(name)}" for name in _unrecognized_formats(new) if name not in known)


def _unrecognized_formats(definition: Obj) -> Iterator[str]:
    named = (node["format"] for node in _nodes(definition) if "format" in node and node.get("type") == "string")
    return (name for name in named if not formats.is_known(name))


def _versions(definition: Obj) -> list[Obj]:
    return definition["spec"]["versions"] or []


def _schema(version: Obj) -> Obj | None:
    schema: Obj | None = dig(version, "schema", "openAPIV3Schema")
    return schema


def _nodes(definition: Obj) -> Iterator[Obj]:
    return (node for version in _versions(definition) for node in descendants(_schema(version) or {}))


def _has_status(version: Obj) -> bool:
    return "status" in version.get("subresources", ())


def _version_errors(new: Obj, old: Obj | None) -> Iterator[FieldError]:
    versions = _versions(new)
    first = versions[0] if versions else {}
    shared = {
        key: first[key]
        for key in _LIFTED
        if key in first and all(same(first[key], other.get(key)) for other in versions)
    }
    before = {version["name"]: version for version in _versions(old)} if old else {}
    own = [{key: value for key, value in version.items() if key not in shared} for version in versions]
    for index, (version, part) in enumerate(zip(versions, own, strict=True)):
        at = _SPEC / "versions" / index
        if _schema(version) is None:
            yield Required(at / "schema.openAPIV3Schema")
        yield from _label(version["name"], at / "name")
        yield from _deprecation_errors(version, at / "deprecationWarning")
        yield from _content_errors(part, at, "schema", _has_status(version), before.get(version["name"]))
    if len({version["name"] for version in versions}) < len(versions):
        yield Invalid(_SPEC / "versions", printed(own, _VERSION), "must contain unique version names")
    if sum(version["storage"] for version in versions) != 1:
        detail = "must have exactly one version marked as storage version"
        yield Invalid(_SPEC / "versions", printed(own, _VERSION), detail)
    if first.get("name"):
        yield from _label(first["name"], _SPEC / "version")
    has_status = any(map(_has_status, versions))
    yield from _content_errors(shared, _SPEC, "validation", has_status, before.get(first.get("name")))


def _content_errors(part: Obj, at: Path, key: str, has_status: bool, before: Obj | None) -> Iterator[FieldError]:
    """Validates one version's own settings, or those that all share. `key` is the schema's name in error paths."""
    schema = _schema(part)
    # An unchanged schema is not validated again, since it may be large.
    is_known = before and same(schema, _schema(before)) and (_has_status(before) or not has_status)
    if schema is not None and not is_known:
        yield from schema_errors(schema, at / key / "openAPIV3Schema", has_status=has_status)
    yield from _scale_and_columns(part, at)
    if selectable := part.get("selectableFields"):
        if schema is not None:
            yield from _selectable_errors(selectable, schema, at / "selectableFields")
        else:
            when = "`version.schema.openAPIV3Schema` is not" if key == "schema" else "validations.schema is"
            yield Invalid(at / "selectableFields", "", f"may only be set when {when} included")


def _deprecation_errors(version: Obj, at: Path) -> Iterator[FieldError]:
    if (warning := version.get("deprecationWarning")) is None:
        return
    if not version.get("deprecated"):
        yield Invalid(at, warning, "can only be set for deprecated versions")
        return
    if not 0 < len(warning.encode()) <= 256:
        yield Invalid(at, warning, "must be <= 256 characters long" if warning else "must not be an empty string")
    if not warning.isprintable():
        index = len(warning[: [character.isprintable() for character in warning].index(False)].encode())
        found = f"non-printable character found at index {index}"
        yield Invalid(at, warning, f"must only contain printable UTF-8 characters; {found}")


def _selectable_errors(selectable: list[Obj], schema: Obj, at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, field in enumerate(selectable):
        text, here = field["jsonPath"], at / index / "jsonPath"
        if not text:
            yield Required(here)
            continue
        try:
            path, found = resolve_field_path(text, schema, brackets=False)
        except ValueError as error:
            yield Invalid(here, text, f"is an invalid path: {error}")
            continue
        if text.split(".")[1] == "metadata":
            yield Invalid(here, text, "must not point to fields in metadata")
        if found.get("type") not in ("string", "boolean", "integer"):
            allowed = "Enum string fields and strings with formats are allowed."
            yield Invalid(here, text, f"must point to a field of type string, boolean or integer. {allowed}")
        if path in seen:
            yield Duplicate(here, text)
        seen.add(path)
    if len(seen) > _MAX_SELECTABLE:
        yield TooMany(at, len(seen), _MAX_SELECTABLE)


def _stored_version_errors(definition: Obj) -> Iterator[FieldError]:
    stored, at = definition["status"]["storedVersions"], Path("status.storedVersions")
    if not stored:
        yield Invalid(at, None, "must have at least one stored version")
        return
    unmatched = {name: index for index, name in enumerate(stored)}
    for version in _versions(definition):
        if unmatched.pop(version["name"], None) is None and version["storage"]:
            yield Invalid(at, stored, f"must have the storage version {version['name']}")
    for name, index in unmatched.items():
        yield Invalid(
            at / index,
            name,
            f"missing from spec.versions; {name} was previously a storage version, and must remain in spec.versions "
            f"until a storage migration ensures no data remains persisted in {name} and removes {name} from "
            "status.storedVersions",
        )


_CONVERSION = Path("spec.conversion")
_CONFIG, _VERSIONS = _CONVERSION / "webhookClientConfig", _CONVERSION / "conversionReviewVersions"
_BUNDLE = ("spec", "conversion", "webhook", "clientConfig", "caBundle")


def _conversion_errors(new: Obj, old: Obj | None) -> Iterator[FieldError]:
    """Validates `spec.conversion`. Kubernetes' errors use the field names of v1beta1."""
    conversion = new["spec"]["conversion"]
    config, versions = (dig(conversion, "webhook", key) for key in ("clientConfig", "conversionReviewVersions"))
    yield from FieldValidator("strategy", required, one_of("None", "Webhook"))(conversion, _CONVERSION)
    if conversion["strategy"] != "Webhook":
        unwanted = [_CONFIG] * (config is not None) + [_VERSIONS] * bool(versions)
        yield from (Forbidden(at, "should not be set when strategy is not set to Webhook") for at in unwanted)
        return
    if new["spec"].get("preserveUnknownFields"):
        yield Invalid(_CONVERSION / "strategy", "Webhook", "must be None if spec.preserveUnknownFields is true")
    if config is None:
        yield Required(_CONFIG, "required when strategy is set to Webhook")
    else:
        yield from client_config(config, _CONFIG)
    # Installers write a placeholder for an injector to replace, so only breaking a valid bundle is refused.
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


_DELETION_PENDING = {
    "type": "Terminating",
    "status": "True",
    "reason": "InstanceDeletionPending",
    "message": "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon",
}


def _default_spec(spec: Obj) -> None:
    if kind := spec["names"]["kind"]:
        spec["names"] = {"singular": kind.lower(), "listKind": f"{kind}List", **spec["names"]}
    spec.setdefault("conversion", {"strategy": "None"})


def _with_stored_version(definition: Obj) -> Obj:
    known = dig(definition, "status", "storedVersions", default=[])
    storage = next((version["name"] for version in definition["spec"]["versions"] or () if version["storage"]), None)
    if storage is None or storage in known:
        return definition
    return with_value(definition, ("status", "storedVersions"), [*known, storage])


def _default_definition(definition: Obj) -> None:
    if not definition["status"]["storedVersions"]:
        definition["status"] = _with_stored_version(definition)["status"]


def _begin_termination(definition: Obj, _options: Obj, now: str) -> Obj:
    finalizers = list(dict.fromkeys([*finalizers_of(definition), CLEANUP_FINALIZER]))
    conditions = with_condition(conditions_of(definition), _DELETION_PENDING, now)
    return with_value(with_metadata(definition, finalizers=finalizers), ("status", "conditions"), conditions)


def _named_after_its_resource(definition: Obj, _at: Path) -> Iterator[FieldError]:
    spec = definition["spec"]
    for key in ("generateName", "name"):
        if (name := definition["metadata"].get(key)) and name != f"{spec['names']['plural']}.{spec['group']}":
            yield Invalid(METADATA / key, name, 'must be spec.names.plural+"."+spec.group')


_STATUS = StatusSubresource(
    unowned=("metadata", "spec"), validate=(FieldValidator("status.acceptedNames", _well_formed_names),)
)

CUSTOM_RESOURCE_DEFINITION = Strategy(
    resource=CUSTOM_RESOURCE_DEFINITIONS,
    defaults={
        "CustomResourceDefinition": _default_definition,
        "CustomResourceDefinitionSpec": _default_spec,
        "ServiceReference": {"port": 443},
    },
    prepare_for_write=lambda new, _old, _ctx: _with_stored_version(new),
    generation_follows=("spec",),
    standard_finalizers=False,
    validate_create=(_named_after_its_resource, lambda definition, _at: _definition_errors(definition, None)),
    validate_update=(_definition_errors,),
    warnings=_format_warnings,
    subresources=(_STATUS,),
    allow_unconditional_update=False,
    termination=Termination(begin=_begin_termination),
)
