"""Which classes a claim has, and which class is the default. Admission, controllers and quotas must agree."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kubeling._apimachinery.objects import Obj, annotations_of, dig, name_of

CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
_STORAGE_MARKS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")


def storage_class_of(claim_or_volume: Obj) -> str:
    named: str = claim_or_volume["spec"].get("storageClassName", "")
    return annotations_of(claim_or_volume).get(CLASS_ANNOTATION, named)


def attributes_classes_of(claim_or_volume: Obj) -> list[str]:
    """The one it asks for, the one it has, and the one it is on its way to."""
    names = (
        claim_or_volume["spec"].get("volumeAttributesClassName"),
        dig(claim_or_volume, "status", "currentVolumeAttributesClassName"),
        dig(claim_or_volume, "status", "modifyVolumeStatus", "targetVolumeAttributesClassName"),
    )
    return [each for each in dict.fromkeys(names) if each]


def has_unset_class(claim: Obj) -> bool:
    """A claim that names the empty class has asked to have none."""
    return "storageClassName" not in claim["spec"] and CLASS_ANNOTATION not in annotations_of(claim)


def is_marked_default(class_: Obj, marks: Sequence[str] = _STORAGE_MARKS) -> bool:
    return "true" in map(annotations_of(class_).get, marks)


def default_class(classes: Iterable[Obj], marks: Sequence[str] = _STORAGE_MARKS) -> Obj | None:
    """The newest of those that are marked, and of those the first by name."""
    marked = sorted((each for each in classes if is_marked_default(each, marks)), key=name_of)
    return max(marked, key=lambda each: each["metadata"]["creationTimestamp"], default=None)
