"""DeviceClasses."""

from __future__ import annotations

from kubeling._apimachinery.resources import Resource
from kubeling._apis.columns import AGE, NAME
from kubeling._apis.resource.validation import DEVICE_DEFAULTS, OPAQUE, SELECTORS, at_most
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator

DEVICE_CLASS = Strategy(
    resource=Resource("resource.k8s.io", "v1", "deviceclasses", "DeviceClass", False),
    defaults=DEVICE_DEFAULTS,
    generation_follows=("spec",),
    validate=(FieldValidator("spec", SELECTORS), FieldValidator("spec.config", at_most(32, OPAQUE))),
    columns=(NAME, AGE),
    delete_returns_object=True,
)
