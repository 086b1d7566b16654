"""ResourceSlices: a driver's devices, and the nodes that can reach them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, generation_of, same, with_metadata
from kubeling._apimachinery.resources import RESOURCE_SLICES
from kubeling._apis.columns import AGE, NAME, Column, value_at
from kubeling._apis.core.pod.scheduling import node_selector
from kubeling._apis.feature_gates import without_disabled_fields
from kubeling._apis.resource.validation import DRIVER, at_most, attribute_name, pool_name
from kubeling._apis.strategy import Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, all_of, distinct, holds, if_set, immutable, required
from kubeling._apis.validation.formats import above_zero, at_most_bytes, dns_label, dns_subdomain, zero_or_more

_MAX_PROPERTIES = 32
_ONE_NODE_SELECTION = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is required"

_NUMBER = "(?:0|[1-9][0-9]*)"
_RELEASE = f"(?:{_NUMBER}|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*)"
_VERSION = re.compile(
    rf"{_NUMBER}(?:\.{_NUMBER}){{2}}(?:-{_RELEASE}(?:\.{_RELEASE})*)?(?:\+[0-9a-zA-Z-]+(?:\.[0-9a-zA-Z-]+)*)?"
)


def _one_value(attribute: Obj, at: Path) -> Iterator[FieldError]:
    if not attribute:
        yield Required(at, "exactly one value must be specified")
    elif len(attribute) > 1:
        yield Invalid(at, attribute, "exactly one value must be specified")


_attribute = all_of(
    FieldValidator("string", at_most_bytes(64)),
    FieldValidator(
        "version",
        holds(_VERSION.fullmatch, "must be a string compatible with semver.org spec 2.0.0"),
        at_most_bytes(64),
    ),
    _one_value,
)


def _named_properties(device: Obj, at: Path) -> Iterator[FieldError]:
    named = [(key, name) for key in ("attributes", "capacity") for name in device.get(key, ())]
    for key, name in named:
        here = (at / key).key(name if len(name) <= 96 else f"{name[:47]}...{name[-46:]}")
        yield from attribute_name(name, here)
        if key == "attributes":
            yield from _attribute(device[key][name], here)
    if len(named) > _MAX_PROPERTIES:
        detail = f"the total number of attributes and capacities must not exceed {_MAX_PROPERTIES}"
        yield Invalid(at, len(named), detail)


def _one_node_selection(spec: Obj, at: Path) -> Iterator[FieldError]:
    places = [f"`{key}`" for key in ("nodeName", "nodeSelector", "allNodes") if spec.get(key)]
    if not places:
        yield Required(at, _ONE_NODE_SELECTION)
    elif len(places) > 1:
        yield Invalid(at, f"{{{', '.join(places)}}}", f"{_ONE_NODE_SELECTION}, but multiple fields are set")


def _one_term(selector: Obj, at: Path) -> Iterator[FieldError]:
    if len((terms := selector["nodeSelectorTerms"]) or ()) != 1:
        yield Invalid(at / "nodeSelectorTerms", terms, "must have exactly one node selector term")


_SPEC = FieldValidator(
    "spec",
    DRIVER,
    FieldValidator(
        "pool",
        FieldValidator("name", required, pool_name),
        FieldValidator("resourceSliceCount", above_zero),
        FieldValidator("generation", zero_or_more),
    ),
    FieldValidator("nodeName", holds(bool, "must be either unset or set to a non-empty string"), if_set(dns_subdomain)),
    FieldValidator("nodeSelector", node_selector, _one_term),
    FieldValidator("allNodes", holds(bool, "must be either unset or set to true")),
    _one_node_selection,
    FieldValidator("devices", at_most(128, FieldValidator("name", dns_label), _named_properties), distinct(key="name")),
)


def _prepare_slice(new: Obj, old: Obj | None, _ctx: WriteContext) -> Obj:
    """Drops the gated fields. An attempt to set one still raises the generation."""
    if old and not same(new["spec"], old["spec"]):
        new = with_metadata(new, generation=generation_of(old) + 1)
    return without_disabled_fields("ResourceSlice", new)


RESOURCE_SLICE = Strategy(
    resource=RESOURCE_SLICES,
    prepare_for_write=_prepare_slice,
    generation_follows=("spec",),
    validate=(_SPEC,),
    validate_update=(immutable("spec.driver", "spec.nodeName", "spec.pool.name"),),
    columns=(
        NAME,
        Column("Node", value_at("spec.nodeName")),
        Column("Driver", value_at("spec.driver")),
        Column("Pool", value_at("spec.pool.name")),
        AGE,
    ),
    selectable_fields={"spec.nodeName": "spec.nodeName", "spec.driver": "spec.driver"},
    delete_returns_object=True,
)
