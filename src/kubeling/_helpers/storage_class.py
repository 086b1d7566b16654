"""The classes of a claim and the default class, on which admission, controllers and quotas must agree."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kubeling._apimachinery.objects import Obj, annotations_of, dig, name_of

CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_KEYS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")


def storage_class_of(claim_or_volume: Obj) -> str:
    named: str = claim_or_volume["spec"].get("storageClassName", "")
    return annotations_of(claim_or_volume).get(CLASS_ANNOTATION, named)


def attributes_classes_of(claim_or_volume: Obj) -> list[str]:
    """The names of its requested, current and target VolumeAttributesClass."""
    names = (
        claim_or_volume["spec"].get("volumeAttributesClassName"),
        dig(claim_or_volume, "status", "currentVolumeAttributesClassName"),
        dig(claim_or_volume, "status", "modifyVolumeStatus", "targetVolumeAttributesClassName"),
    )
    return [name for name in dict.fromkeys(names) if name]


def has_unset_class(claim: Obj) -> bool:
    """Whether the default class applies. An empty class name is not unset: it asks for no class."""
    return "storageClassName" not in claim["spec"] and CLASS_ANNOTATION not in annotations_of(claim)


def is_marked_default(class_: Obj, annotations: Sequence[str] = _DEFAULT_KEYS) -> bool:
    return "true" in map(annotations_of(class_).get, annotations)


def default_class(classes: Iterable[Obj], annotations: Sequence[str] = _DEFAULT_KEYS) -> Obj | None:
    """The newest class that is marked as the default. Among equally new ones, the first by name wins."""
    marked = sorted((class_ for class_ in classes if is_marked_default(class_, annotations)), key=name_of)
    return max(marked, key=lambda class_: class_["metadata"]["creationTimestamp"], default=None)
