"""VolumeAttachments."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Path, Required, TooLong
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Resource
from kubeling._apis.columns import AGE, NAME, Column, boolean_column, value_at
from kubeling._apis.core.persistentvolume_spec import VOLUME_SPEC_DEFAULTS, inline_volume_spec
from kubeling._apis.core.pod.volume_sources import csi_driver_name
from kubeling._apis.feature_gates import drop_disabled_fields
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation.fields import FieldValidator, immutable, required
from kubeling._apis.validation.formats import at_most_bytes, dns_subdomain

_ERRORS = ("attachError", "detachError")
_MAX_METADATA_BYTES = 256 * 1024


def _one_source(source: Obj, at: Path) -> Iterator[FieldError]:
    if not source:
        yield Required(at, "must specify exactly one of inlineVolumeSpec and persistentVolumeName")
    elif len(source) > 1:
        yield Forbidden(at, "must specify exactly one of inlineVolumeSpec and persistentVolumeName")
    elif source.get("persistentVolumeName") == "":
        yield Required(at / "persistentVolumeName", "must specify non empty persistentVolumeName")
    else:
        yield from FieldValidator("inlineVolumeSpec", inline_volume_spec)(source, at)


def _attachment_metadata(entries: Obj, at: Path) -> Iterator[FieldError]:
    yield from at_most_bytes(_MAX_METADATA_BYTES)("".join(map("".join, entries.items())), at)


def _error_message(text: str, at: Path) -> Iterator[FieldError]:
    if len(text.encode()) > 1024:
        # Kubernetes' message gives the metadata's limit, and not the real one.
        yield TooLong(at, _MAX_METADATA_BYTES)


VOLUME_ATTACHMENT = Strategy(
    resource=Resource("storage.k8s.io", "v1", "volumeattachments", "VolumeAttachment", False),
    defaults=VOLUME_SPEC_DEFAULTS,
    validate=(
        FieldValidator("spec.attacher", required),
        FieldValidator("spec.source", _one_source),
        FieldValidator("spec.nodeName", dns_subdomain),
    ),
    validate_create=(
        FieldValidator("spec.attacher", csi_driver_name),
        FieldValidator("spec.source.persistentVolumeName", dns_subdomain),
    ),
    validate_update=(immutable("spec"),),
    subresources=(
        StatusSubresource(
            fixed=("spec", "metadata"),
            prepare_for_write=drop_disabled_fields,
            validate=(
                FieldValidator("status.attachmentMetadata", _attachment_metadata),
                *(FieldValidator(f"status.{error}.message", _error_message) for error in _ERRORS),
            ),
        ),
    ),
    columns=(
        NAME,
        Column("Attacher", value_at("spec.attacher"), format="name"),
        Column("PV", value_at("spec.source.persistentVolumeName")),
        Column("Node", value_at("spec.nodeName")),
        boolean_column("Attached", "status.attached"),
        AGE,
    ),
    allow_unconditional_update=False,
    delete_returns_object=True,
)
