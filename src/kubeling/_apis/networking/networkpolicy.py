"""NetworkPolicies."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Resource
from kubeling._apis.columns import AGE, NAME, Column, derived, selector_text
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation import formats, ip_formats
from kubeling._apis.validation.fields import FieldValidator, all_of, each, holds, in_turn, one_of, required, values_at
from kubeling._apis.validation.metadata import label_selector

# Each direction, and what it calls its peers.
_DIRECTIONS = {"ingress": "from", "egress": "to"}


def _default_spec(spec: Obj) -> None:
    spec.setdefault("policyTypes", ["Ingress", "Egress"] if "egress" in spec else ["Ingress"])


def _port_range(port: Obj, at: Path) -> Iterator[FieldError]:
    first, last = port.get("port"), port["endPort"]
    if first is None:
        yield Invalid(at, last, "may not be specified when `port` is not specified")
    elif type(first) is str:
        yield Invalid(at, last, "may not be specified when `port` is non-numeric")
    else:
        if last < first:
            yield Invalid(at, first, "must be greater than or equal to `port`")
        yield from formats.port_number(last, at)


_port = all_of(
    FieldValidator("protocol", one_of("TCP", "UDP", "SCTP")),
    FieldValidator("port", formats.port_number_or_name),
    lambda port, at: _port_range(port, at / "endPort") if "endPort" in port else (),
)


def _exceptions(block: Obj, at: Path) -> Iterator[FieldError]:
    if (whole := ip_formats.parse_cidr(block["cidr"])) is None:
        return
    for index, text in enumerate(block.get("except", ())):
        if (part := ip_formats.parse_cidr(text)) is None:
            yield from ip_formats.cidr(text, at / "except" / index)
        elif part.network_address not in whole or part.prefixlen <= whole.prefixlen:
            yield Invalid(at / "except" / index, text, "must be a strict subset of `cidr`")


def _one_kind_of_peer(peer: Obj, at: Path) -> Iterator[FieldError]:
    if not peer:
        yield Required(at, "must specify a peer")
    elif "ipBlock" in peer and len(peer) > 1:
        yield Forbidden(at, "may not specify both ipBlock and another peer")


_peer = all_of(
    FieldValidator("podSelector", label_selector),
    FieldValidator("namespaceSelector", label_selector),
    FieldValidator("ipBlock", FieldValidator("cidr", required, ip_formats.cidr), _exceptions),
    _one_kind_of_peer,
)
_at_most_two = holds(lambda types: len(types) <= 2, "may not specify more than two policyTypes")


def _warnings(policy: Obj, _old: Obj | None) -> Iterator[str]:
    for direction, peers in _DIRECTIONS.items():
        for block, at in values_at(policy, f"spec.{direction}.{peers}.ipBlock"):
            yield from ip_formats.cidr_warnings(block, "cidr", at) + ip_formats.cidr_warnings(block, "except", at)


NETWORK_POLICY = Strategy(
    resource=Resource("networking.k8s.io", "v1", "networkpolicies", "NetworkPolicy"),
    defaults={"NetworkPolicySpec": _default_spec, "NetworkPolicyPort": {"protocol": "TCP"}},
    generation_follows=("spec",),
    validate=(
        FieldValidator("spec.podSelector", label_selector),
        *(
            FieldValidator(
                f"spec.{direction}", each(FieldValidator("ports", each(_port)), FieldValidator(peers, each(_peer)))
            )
            for direction, peers in _DIRECTIONS.items()
        ),
        FieldValidator("spec.policyTypes", in_turn(_at_most_two, each(one_of("Ingress", "Egress")))),
    ),
    warnings=_warnings,
    columns=(NAME, Column("Pod-Selector", derived(lambda policy: selector_text(policy["spec"]["podSelector"]))), AGE),
)
