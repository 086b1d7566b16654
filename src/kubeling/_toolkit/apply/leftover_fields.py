"""Finds the fields of a live object that a plain server-side apply would leave in the way of its manifest."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from kubeling._apimachinery.objects import Obj, dig
from kubeling._toolkit.apply.local_apply import item_key

# A field, as the keys that lead to it in a field set.
FieldPath = tuple[str, ...]

_POD_SPECS = (("spec", "template", "spec"), ("spec", "jobTemplate", "spec", "template", "spec"), ("template", "spec"))
_ACCOUNT_FIELDS = ("serviceAccountName", "serviceAccount")


def derived_fields(live: Obj, manifest: Obj, theirs: Obj) -> Iterator[FieldPath]:
    """The fields that the server derived from other fields, which this manifest changes.

    They are a NetworkPolicy's types, which follow from its rules, and the two names of a pod template's account.
    """
    is_policy = (manifest["apiVersion"], manifest["kind"]) == ("networking.k8s.io/v1", "NetworkPolicy")
    if is_policy and not dig(manifest, "spec", "policyTypes") and dig(theirs, "f:spec", "f:policyTypes") is None:
        implied = ["Ingress", "Egress"] if dig(manifest, "spec", "egress") else ["Ingress"]
        if dig(live, "spec", "policyTypes") != implied:
            yield "f:spec", "f:policyTypes"
    for path in _POD_SPECS:
        old, new = dig(live, *path), dig(manifest, *path)
        if not isinstance(old, dict) or not isinstance(new, dict) or not all(map(old.get, _ACCOUNT_FIELDS)):
            continue
        fields = [tuple(f"f:{name}" for name in (*path, field)) for field in _ACCOUNT_FIELDS]
        is_changed = old["serviceAccountName"] != (new.get("serviceAccountName") or new.get("serviceAccount"))
        if is_changed and all(dig(theirs, *field) is None for field in fields):
            yield from (field for field, name in zip(fields, _ACCOUNT_FIELDS, strict=True) if name not in new)


def unowned_at(path: str, live: Obj, manifest: Obj, owned: Obj, everyones: Obj) -> Iterator[tuple[FieldPath, bool]]:
    """The live fields at, under or beside the path that the server named, which neither manifest nor `owned` has.

    Each comes with whether it is the very field that the path names.
    """
    steps = re.findall(r"[^.\[\]]+", path)
    for depth in (len(steps) - 1, len(steps)):
        keys, old, new = _follow(steps[:depth], live, manifest, everyones)
        if keys and keys[0] != "f:metadata" and isinstance(old, dict) and isinstance(new, dict):
            for name in old:
                if new.get(name) is None and dig(owned, *keys, f"f:{name}") is None:
                    yield (*keys, f"f:{name}"), steps[depth:] == [name]


def with_emptied(live: Any, manifest: Any, result: Any, everyones: Obj) -> Any:
    """A copy of `live` that has the value of `result` wherever the manifest has an empty map or list.

    Where an apply removes the last entry of one, the server stores null in a custom object, or refuses to.
    """
    if manifest in ({}, []):
        return result if live and result is not None else live
    if isinstance(live, dict) and isinstance(manifest, dict) and isinstance(result, dict):
        return {
            name: with_emptied(value, manifest.get(name), result.get(name), everyones.get(f"f:{name}", {}))
            for name, value in live.items()
        }
    if isinstance(live, list) and isinstance(manifest, list) and isinstance(result, list):
        wanted, results = ({item_key(item, everyones): item for item in items} for items in (manifest, result))
        keyed = ((item_key(item, everyones), item) for item in live)
        return [
            with_emptied(item, wanted.get(key), results.get(key), everyones[key]) if key else item
            for key, item in keyed
        ]
    return live


def without_nulls(manifest: Any, fields: Obj) -> Any:
    """The manifest without the nulls that it has at the fields of this set."""
    if isinstance(manifest, dict) and fields:
        kept = (name for name, value in manifest.items() if value is not None or f"f:{name}" not in fields)
        return {name: without_nulls(manifest[name], fields.get(f"f:{name}", {})) for name in kept}
    if isinstance(manifest, list) and fields:
        return [without_nulls(item, fields.get(item_key(item, fields) or "", {})) for item in manifest]
    return manifest


def _follow(steps: list[str], live: Any, manifest: Any, fields: Obj) -> tuple[FieldPath, Any, Any]:
    """Where the steps lead in a field set, in the live object and in the manifest. An index is the manifest's."""
    keys: FieldPath = ()
    for step in steps:
        if isinstance(manifest, dict) and isinstance(live, dict):
            key, live, manifest = f"f:{step}", live.get(step), manifest.get(step)
        elif isinstance(manifest, list) and isinstance(live, list) and step.isdecimal() and int(step) < len(manifest):
            manifest = manifest[int(step)]
            key = item_key(manifest, fields) or ""
            live = next((item for item in live if key and item_key(item, fields) == key), None)
        else:
            return (), None, None
        keys, fields = (*keys, key), fields.get(key, {})
    return keys, live, manifest
