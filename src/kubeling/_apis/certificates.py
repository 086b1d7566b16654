"""The certificates.k8s.io group: CertificateSigningRequests.

Approvers write conditions through `approval`, and signers write the rest of `status`.
"""

from __future__ import annotations

import base64
import binascii
import re
from collections.abc import Iterator
from datetime import timedelta

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, Path, Required, TooLong
from kubeling._apimachinery.objects import Obj, edited, with_value
from kubeling._apimachinery.resources import SIGNING_REQUESTS
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_age
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.strategy import StatusSubresource, Strategy, Subresource, WriteContext
from kubeling._apis.validation.fields import FieldValidator, UpdateValidator, distinct, each, holds, one_of, required

_DECISIONS = ("Approved", "Denied")
_OUTCOMES = (*_DECISIONS, "Failed")
_USAGES = (
    "any,cert sign,client auth,code signing,content commitment,crl sign,data encipherment,decipher only,"
    "digital signature,email protection,encipher only,ipsec end system,ipsec tunnel,ipsec user,key agreement,"
    "key encipherment,microsoft sgc,netscape sgc,ocsp signing,s/mime,server auth,signing,timestamping"
)
_MAX_SIGNER_NAME = 253 + 253 + 63 + 2
_PEM_BLOCK = re.compile(rb"^-----BEGIN ([^-\n]*)-----[ \t\r]*\n([^-]*)-----END \1-----", re.MULTILINE)


def _pem_blocks(encoded: str) -> Iterator[tuple[str, bytes]]:
    for label, content in _PEM_BLOCK.findall(base64.b64decode(encoded)):
        try:
            yield label.decode(errors="replace"), base64.b64decode(b"".join(content.split()), validate=True)
        except binascii.Error:
            continue


def _request(encoded: str, at: Path) -> Iterator[FieldError]:
    from cryptography import exceptions, x509

    label, content = next(_pem_blocks(encoded), ("", b""))
    try:
        if label != "CERTIFICATE REQUEST":
            raise ValueError("PEM block type must be CERTIFICATE REQUEST")
        if not x509.load_der_x509_csr(content).is_signature_valid:
            raise ValueError("x509: the signature does not match the public key")
    except (ValueError, x509.InvalidVersion, exceptions.UnsupportedAlgorithm) as error:
        yield Invalid(at, encoded or None, str(error))


def _certificate(encoded: str, at: Path) -> Iterator[FieldError]:
    from cryptography import x509

    try:
        if not (blocks := list(_pem_blocks(encoded))):
            raise ValueError("must contain at least one CERTIFICATE PEM block")
        for label, content in blocks:
            if label != "CERTIFICATE":
                raise ValueError(f"only CERTIFICATE PEM blocks are allowed, found {quote(label)}")
            x509.load_der_x509_certificate(content)
    except (ValueError, x509.InvalidVersion) as error:
        yield Invalid(at, "<certificate data>", str(error))


def _signer_name(name: str, at: Path) -> Iterator[FieldError]:
    if name == "kubernetes.io/legacy-unknown":
        yield Invalid(at, name, "the legacy signerName is not allowed via this API version")
    if name.count("/") != 1:
        yield Invalid(at, name, "must be a fully qualified domain and path of the form 'example.com/signer-name'")
        return
    domain, path = name.split("/")
    if len(domain.encode()) > 253:
        yield TooLong(at, 253)
    for part, format_ in ((domain, names.dns_label), (path, names.dns_subdomain)):
        if (label := next(filter(format_, part.split(".")), None)) is not None:
            yield from (Invalid(at, part, f"validating label {quote(label)}: {problem}") for problem in format_(label))
    if "." not in domain:
        yield Invalid(at, domain, "should be a domain with at least two segments separated by dots")
    if len(name.encode()) > _MAX_SIGNER_NAME:
        yield TooLong(at, _MAX_SIGNER_NAME)


def _conditions(conditions: list[Obj], at: Path) -> Iterator[FieldError]:
    seen: set[str] = set()
    for index, condition in enumerate(conditions):
        type_ = condition["type"]
        if not type_:
            yield Required(at / index / "type")
        statuses = ("True",) if type_ in _OUTCOMES else ("False", "True", "Unknown")
        yield from FieldValidator("status", required, one_of(*statuses))(condition, at / index)
        if type_ in _DECISIONS and {type_, *seen} >= set(_DECISIONS):
            yield Invalid(at, type_, "Approved and Denied conditions are mutually exclusive")
        if type_ in seen:
            yield Duplicate(at / index / "type", type_)
        seen.add(type_)


def _of_type(request: Obj, type_: str) -> list[Obj]:
    return [condition for condition in request["status"].get("conditions", ()) if condition["type"] == type_]


def _keeps_outcomes(*may_not_add: str) -> UpdateValidator:
    def check(new: Obj, old: Obj) -> Iterator[FieldError]:
        for type_ in _OUTCOMES:
            more = len(_of_type(new, type_)) - len(_of_type(old, type_))
            if more < 0 or (more > 0 and type_ in may_not_add):
                verb = "add" if more > 0 else "remove"
                yield Forbidden("status.conditions", f'updates may not {verb} a condition of type "{type_}"')

    return check


def _keeps_certificate(new: Obj, old: Obj) -> Iterator[FieldError]:
    if old["status"].get("certificate") not in (None, new["status"].get("certificate")):
        yield Forbidden("status.certificate", "updates may not modify existing certificate content")


def _prepare(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    if old:
        return {**new, "spec": old["spec"]}
    spec = edited(new["spec"], username=None, uid=None, groups=None, extra=None)
    return {**new, "spec": spec | ctx.user.as_user_info()}


def _with_condition_times(new: Obj, old: Obj, ctx: WriteContext) -> Obj:
    def stamp(condition: Obj) -> Obj:
        earlier = (was for was in _of_type(old, condition["type"]) if was["status"] == condition["status"])
        since = next((was["lastTransitionTime"] for was in earlier), None)
        return {
            **condition,
            "lastUpdateTime": condition["lastUpdateTime"] or ctx.now,
            "lastTransitionTime": condition["lastTransitionTime"] or since or ctx.now,
        }

    return with_value(new, ("status", "conditions"), list(map(stamp, new["status"].get("conditions", ()))) or None)


def _prepare_status(new: Obj, old: Obj, ctx: WriteContext) -> Obj:
    """Replaces a signer's copy of an Approved or Denied condition with the stored one."""
    decided = {type_: _of_type(old, type_) for type_ in _DECISIONS}
    kept = {type_: found[0] for type_, found in decided.items() if len(found) == len(_of_type(new, type_)) == 1}
    conditions = [kept.get(condition["type"], condition) for condition in new["status"].get("conditions", ())]
    return _with_condition_times(with_value(new, ("status", "conditions"), conditions), old, ctx)


def _duration(request: Obj) -> str:
    seconds = request["spec"].get("expirationSeconds")
    return format_age(timedelta(seconds=seconds)) if seconds else "<none>"


def _state(request: Obj) -> str:
    decision = next((type_ for type_ in reversed(_DECISIONS) if _of_type(request, type_)), "Pending")
    return decision + ",Failed" * bool(_of_type(request, "Failed")) + ",Issued" * ("certificate" in request["status"])


_CONDITIONS = FieldValidator("status.conditions", _conditions)

CERTIFICATE_SIGNING_REQUEST = Strategy(
    resource=SIGNING_REQUESTS,
    prepare_for_write=_prepare,
    unowned=("spec", "status"),
    name_format=names.path_segment,
    validate=(
        FieldValidator("spec.request", _request, absent=""),
        FieldValidator("spec.usages", required, each(one_of(*_USAGES.split(","))), distinct()),
        FieldValidator("spec.signerName", required, _signer_name),
        FieldValidator(
            "spec.expirationSeconds",
            holds(lambda seconds: seconds >= 600, "may not specify a duration less than 600 seconds (10 minutes)"),
        ),
    ),
    subresources=(
        StatusSubresource(
            unowned=("spec", "status.conditions"),
            prepare_for_write=_prepare_status,
            validate=(_CONDITIONS, FieldValidator("status.certificate", _certificate)),
            validate_update=(_keeps_outcomes(*_DECISIONS), _keeps_certificate),
        ),
        Subresource(
            name="approval",
            fixed=("spec", "status.certificate"),
            prepare_for_write=_with_condition_times,
            validate=(_CONDITIONS,),
            validate_update=(_keeps_outcomes(),),
        ),
    ),
    columns=(
        NAME,
        AGE,
        Column("SignerName", value_at("spec.signerName")),
        Column("Requestor", value_at("spec.username")),
        Column("RequestedDuration", derived(_duration)),
        Column("Condition", derived(_state)),
    ),
    selectable_fields={"spec.signerName": "spec.signerName"},
)
