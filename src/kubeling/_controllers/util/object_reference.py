"""The `ObjectReference` by which one object points at another that it does not own."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, name_of, namespace_of, uid_of, version_of


def reference_to(obj: Obj) -> Obj:
    identity = {"kind": obj["kind"], "namespace": namespace_of(obj), "name": name_of(obj), "uid": uid_of(obj)}
    return {**identity, "apiVersion": obj["apiVersion"], "resourceVersion": version_of(obj)}
