"""The coordination.k8s.io group: Leases."""

from __future__ import annotations

from kubeling._apimachinery.resources import LEASES
from kubeling._apis.columns import AGE, NAME, Column, value_at
from kubeling._apis.feature_gates import drop_disabled_fields
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator
from kubeling._apis.validation.formats import non_negative, positive

LEASE = Strategy(
    resource=LEASES,
    prepare_for_write=drop_disabled_fields,
    standard_finalizers=False,
    validate=(
        FieldValidator("spec.leaseDurationSeconds", positive),
        FieldValidator("spec.leaseTransitions", non_negative),
    ),
    columns=(NAME, Column("Holder", value_at("spec.holderIdentity")), AGE),
    allow_create_on_update=True,
    allow_unconditional_update=False,
)
