"""Validates `metadata`, and the label selectors that many kinds hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from kubeling._apimachinery import names
from kubeling._apimachinery.api import FOREGROUND_FINALIZER, ORPHAN_FINALIZER
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required, TooLong
from kubeling._apimachinery.objects import Obj, finalizers_of, is_terminating
from kubeling._apimachinery.resources import split_api_version
from kubeling._apimachinery.text import quote
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, at_least, each, formatted, immutable
from kubeling._schema.compiled import builtin_schema
from kubeling._schema.serializer.decoding import Decoder
from kubeling._schema.serializer.json_text import read_json

METADATA = Path("metadata")
_MAX_ANNOTATION_BYTES = 256 * 1024
MAX_MANAGER_LENGTH, _MAX_SUBRESOURCE_LENGTH = 128, 256
_STANDARD_FINALIZERS = ("kubernetes", ORPHAN_FINALIZER, FOREGROUND_FINALIZER)


def label_map(entries: Mapping[str, str], at: Path) -> Iterator[FieldError]:
    for key, value in entries.items():
        for problem in names.qualified_name(key):
            yield Invalid(at, key, problem)
        for problem in names.label_value(value):
            yield Invalid(at, value, problem)


def annotation_map(entries: Mapping[str, str], at: Path) -> Iterator[FieldError]:
    for key in entries:
        for problem in names.qualified_name(key.lower()):
            yield Invalid(at, key, problem)
    if sum(len(key) + len(value.encode()) for key, value in entries.items()) > _MAX_ANNOTATION_BYTES:
        yield TooLong(at, _MAX_ANNOTATION_BYTES)


def list_in_annotation(key: str, type_: str, field: str, check: Validator) -> Validator:
    """Validates annotations in which `key` holds, as JSON, a list that is now `field` of the core type `type_`."""

    def check_annotations(annotations: Mapping[str, str], at: Path) -> Iterable[FieldError]:
        if not (text := annotations.get(key)):
            return ()
        try:
            decoded = Decoder(builtin_schema(f"io.k8s.api.core.v1.{type_}")).decode({field: read_json(text.encode())})
        except ValueError as error:
            return [Invalid(at, key, str(error))]
        return check(decoded.object.get(field, []), at / key)

    return check_annotations


def template_metadata(metadata: Obj, at: Path) -> Iterator[FieldError]:
    """Validates the metadata of a claim's template, which may have only labels and annotations."""
    yield from annotation_map(metadata.get("annotations", {}), at / "annotations")
    yield from label_map(metadata.get("labels", {}), at / "labels")
    for key, value in metadata.items():
        if value is not None and key not in ("labels", "annotations"):
            yield Forbidden(at / ("uID" if key == "uid" else key), "cannot be set")


def operator_fits_values(requirement: Obj, at: Path) -> Iterator[FieldError]:
    operator, has_values = requirement["operator"], "values" in requirement
    if operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
        yield Invalid(at / "operator", operator, "not a valid selector operator")
    elif operator in ("In", "NotIn") and not has_values:
        yield Required(at / "values", "must be specified when `operator` is 'In' or 'NotIn'")
    elif operator in ("Exists", "DoesNotExist") and has_values:
        yield Forbidden(at / "values", "may not be specified when `operator` is 'Exists' or 'DoesNotExist'")


label_selector = all_of(
    FieldValidator("matchLabels", label_map),
    FieldValidator(
        "matchExpressions",
        each(
            operator_fits_values,
            FieldValidator("key", formatted(names.qualified_name)),
            FieldValidator("values", each(formatted(names.label_value))),
        ),
    ),
)


def _owner_references(owners: list[Obj], at: Path) -> Iterator[FieldError]:
    controller = ""
    for owner in owners:
        if owner["apiVersion"].count("/") > 1 or not split_api_version(owner["apiVersion"])[1]:
            yield Invalid(at / "apiVersion", owner["apiVersion"], "version must not be empty")
        for key in ("kind", "name", "uid"):
            if not owner[key]:
                yield Invalid(at / key, "", "must not be empty")
        if (owner["apiVersion"], owner["kind"]) == ("v1", "Event"):
            yield Invalid(at, owner, "/v1, Kind=Event is disallowed from being an owner")
        if owner.get("controller"):
            this = f"{owner['kind']}/{owner['name']}"
            if controller:
                found = f'Found "true" in references for {controller} and {this}'
                yield Invalid(at, owners, f"Only one reference can have Controller set to true. {found}")
            controller = controller or this


def _finalizers(finalizers: list[str], at: Path) -> Iterator[FieldError]:
    for finalizer in finalizers:
        yield from (Invalid(at, finalizer, problem) for problem in names.qualified_name(finalizer))
    if ORPHAN_FINALIZER in finalizers and FOREGROUND_FINALIZER in finalizers:
        yield Invalid(at, finalizers, f"finalizer {ORPHAN_FINALIZER} and {FOREGROUND_FINALIZER} cannot be both set")


def standard_finalizer(finalizer: str, at: Path) -> Iterator[FieldError]:
    if "/" not in finalizer and finalizer not in _STANDARD_FINALIZERS:
        yield Invalid(at, finalizer, "name is neither a standard finalizer name nor is it fully qualified")


def manager_name(name: str, at: Path) -> Iterator[FieldError]:
    if len(name.encode()) > MAX_MANAGER_LENGTH:
        yield TooLong(at, MAX_MANAGER_LENGTH)
    for index, character in enumerate("" if name.isprintable() else name[:MAX_MANAGER_LENGTH]):
        if not character.isprintable():
            position = len(name[:index].encode())
            yield Invalid(at, name, f"invalid character U+{ord(character):04X} (at position {position})")


def manager_errors(entries: Sequence[Obj]) -> Iterator[FieldError]:
    """Validates the entries that a client has sent as `managedFields`."""
    for index, entry in enumerate(entries):
        at = METADATA / "managedFields" / index
        yield from manager_name(entry.get("manager", ""), at / "manager")
        if len(entry.get("subresource", "").encode()) > _MAX_SUBRESOURCE_LENGTH:
            yield TooLong(at / "subresource", _MAX_SUBRESOURCE_LENGTH)


CONTENT_VALIDATORS = (
    FieldValidator("generation", at_least(0)),
    FieldValidator("labels", label_map),
    FieldValidator("annotations", annotation_map),
    FieldValidator("ownerReferences", _owner_references),
    FieldValidator("finalizers", _finalizers),
)
standard_finalizers = FieldValidator("finalizers", each(standard_finalizer))


def as_prefix(name: str) -> str:
    """The name that Kubernetes validates in place of a `generateName`, which may end in a dash."""
    return name[:-2] + "a" if len(name) > 1 and name.endswith("-") else name


def prefix_errors(metadata: Obj, name_format: names.Format, at: Path = METADATA) -> Iterator[FieldError]:
    if prefix := metadata.get("generateName"):
        # The prefix of a path segment may even be a dot.
        for problem in name_format(prefix + "a" if name_format is names.path_segment else as_prefix(prefix)):
            yield Invalid(at / "generateName", prefix, problem)


def name_errors(metadata: Obj, name_format: names.Format, at: Path = METADATA) -> Iterator[FieldError]:
    if "generateName" in metadata:
        yield from prefix_errors(metadata, name_format, at)
    if name := metadata.get("name"):
        for problem in name_format(name) or names.path_segment(name):
            yield Invalid(at / "name", name, problem)
    else:
        yield Required(at / "name", "name or generateName is required")


def identity_errors(metadata: Obj, name_format: names.Format, at: Path = METADATA) -> Iterator[FieldError]:
    yield from name_errors(metadata, name_format, at)
    if namespace := metadata.get("namespace"):
        for problem in names.dns_label(namespace):
            yield Invalid(at / "namespace", namespace, problem)


_SERVER_OWNED = ("uid", "deletionTimestamp", "deletionGracePeriodSeconds")
_server_owned = immutable(*(f"metadata.{key}" for key in _SERVER_OWNED))


def change_errors(new: Obj, old: Obj) -> Iterator[FieldError]:
    if is_terminating(old) and (added := sorted({*finalizers_of(new)} - {*finalizers_of(old)})):
        found = f"found new finalizers []string{{{', '.join(map(quote, added))}}}"
        detail = f"no new finalizers can be added if the object is being deleted, {found}"
        yield Forbidden(METADATA / "finalizers", detail)
    if [*map(new["metadata"].get, _SERVER_OWNED)] != [*map(old["metadata"].get, _SERVER_OWNED)]:
        yield from _server_owned(new, old)
