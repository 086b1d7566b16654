"""The admission plugins for a pod's priority, tolerations and runtime class, and for a new node's taint."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apimachinery.resources import NODES, PODS, PRIORITY_CLASSES, RUNTIME_CLASSES, Ref
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.chain import CREATE, AdmissionAttributes, AdmissionPlugin, routes_of
from kubeling._apiserver.registry.lister import StoreLister, name_problem
from kubeling._helpers.pod_resources import parse_resource_list

_NOT_READY = "node.kubernetes.io/not-ready"
_DEFAULT_TOLERATIONS: Sequence[Obj] = [
    {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in (_NOT_READY, "node.kubernetes.io/unreachable")
]
_NO_CLASS = {"metadata": {}, "value": 0, "preemptionPolicy": "PreemptLowerPriority"}
_FROM_CLASS = (
    ("priority", "value", "integer value of priority"),
    ("preemptionPolicy", "preemptionPolicy", "string value of PreemptionPolicy"),
)


class TaintNodesByCondition(AdmissionPlugin):
    """The plugin that taints a new node, so that no pod is scheduled there before it is ready."""

    routes = ((CREATE, NODES, ""),)

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        taints = attrs.object["spec"].get("taints", ())
        if not any((taint["key"], taint["effect"]) == (_NOT_READY, "NoSchedule") for taint in taints):
            attrs.edit_spec(taints=[*taints, {"key": _NOT_READY, "effect": "NoSchedule"}])


class DefaultTolerationSeconds(AdmissionPlugin):
    """The plugin that lets a pod stay for five minutes on a node that is not ready or is unreachable."""

    routes = routes_of(PODS)

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        own = attrs.object["spec"].get("tolerations", ())
        keys = {toleration.get("key") for toleration in own if toleration.get("effect", "NoExecute") == "NoExecute"}
        missing = [default for default in _DEFAULT_TOLERATIONS if default["key"] not in keys]
        if missing and None not in keys:
            attrs.edit_spec(tolerations=[*own, *missing])


class Priority(AdmissionPlugin):
    """The plugin that copies a pod's priority from its PriorityClass, and allows only one default class."""

    routes = routes_of(PODS, PRIORITY_CLASSES)

    def __init__(self, lister: StoreLister) -> None:
        super().__init__(lister)
        self._defaults: dict[str, Obj] = {}
        lister.follow(PRIORITY_CLASSES, self._observe)

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        if attrs.ctx.served.resource != PODS:
            return
        spec = attrs.object["spec"]
        if attrs.old:
            before = attrs.old["spec"]
            if kept := {key: before[key] for key, _, _ in _FROM_CLASS if key in before and key not in spec}:
                attrs.edit_spec(**kept)
            return
        name = spec.get("priorityClassName")
        priority_class = self._lister.get(Ref(PRIORITY_CLASSES, "", name)) if name else self._default() or _NO_CLASS
        if priority_class is None:
            raise attrs.forbidden(f"no PriorityClass with name {name} was found")
        for key, source, label in _FROM_CLASS:
            if key in spec and spec[key] != priority_class[source]:
                raise attrs.forbidden(
                    f"the {label} ({spec[key]}) must not be provided in pod spec; "
                    f"priority admission controller computed {priority_class[source]} from the given PriorityClass name"
                )
        attrs.edit_spec(
            priorityClassName=name_of(priority_class) or None,
            priority=priority_class["value"],
            preemptionPolicy=priority_class.get("preemptionPolicy"),
        )

    async def validate(self, attrs: AdmissionAttributes) -> None:
        default = self._default() if attrs.object.get("globalDefault") else None
        if default and not (attrs.old and name_of(default) == attrs.name):
            raise attrs.forbidden(
                f"PriorityClass {name_of(default)} is already marked as default. Only one default can exist"
            )

    def _default(self) -> Obj | None:
        """The default class. Writes that raced can leave several, and then the lowest counts."""
        return min(self._defaults.values(), key=lambda default: default["value"]) if self._defaults else None

    def _observe(self, old: Obj | None, new: Obj | None) -> None:
        if old:
            self._defaults.pop(name_of(old), None)
        if new and new.get("globalDefault"):
            self._defaults[name_of(new)] = new


class RuntimeClass(AdmissionPlugin):
    """The plugin that gives a pod the overhead and the scheduling constraints of its RuntimeClass."""

    routes = ((CREATE, PODS, ""),)

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        spec = attrs.object["spec"]
        if "runtimeClassName" not in spec:
            return
        runtime_class = self._class_of(attrs)
        if "overhead" in runtime_class:
            if "overhead" in spec:
                _check_overhead(attrs, runtime_class)
            attrs.edit_spec(overhead=runtime_class["overhead"].get("podFixed"))
        if (scheduling := runtime_class.get("scheduling")) is not None:
            own, imposed = spec.get("nodeSelector", {}), scheduling.get("nodeSelector", {})
            for key, value in imposed.items():
                if own.get(key, value) != value:
                    raise attrs.forbidden(
                        f"conflict: runtimeClass.scheduling.nodeSelector[{key}] = {value}; "
                        f"pod.spec.nodeSelector[{key}] = {own[key]}"
                    )
            tolerations = _without_redundant([*spec.get("tolerations", ()), *scheduling.get("tolerations", ())])
            attrs.edit_spec(nodeSelector={**own, **imposed} or None, tolerations=tolerations or None)

    async def validate(self, attrs: AdmissionAttributes) -> None:
        spec = attrs.object["spec"]
        if "runtimeClassName" in spec and "overhead" in (runtime_class := self._class_of(attrs)):
            _check_overhead(attrs, runtime_class)
        elif "overhead" in spec:
            raise attrs.forbidden("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead")

    def _class_of(self, attrs: AdmissionAttributes) -> Obj:
        name = attrs.object["spec"]["runtimeClassName"]
        if runtime_class := self._lister.get(Ref(RUNTIME_CLASSES, "", name)):
            return runtime_class
        if problem := name_problem(name):
            raise ApiError(problem)
        raise attrs.forbidden(f"pod rejected: RuntimeClass {quote(name)} not found")


def _check_overhead(attrs: AdmissionAttributes, runtime_class: Obj) -> None:
    stated, fixed = attrs.object["spec"].get("overhead"), dig(runtime_class, "overhead", "podFixed")
    if parse_resource_list(stated) != parse_resource_list(fixed):
        raise attrs.forbidden("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")


def _without_redundant(tolerations: list[Obj]) -> list[Obj]:
    kept: list[Obj] = []
    for index, toleration in enumerate(tolerations):
        later = (other for other in tolerations[index + 1 :] if other != toleration)
        if not any(other == toleration or _includes(other, toleration) for other in (*kept, *later)):
            kept.append(toleration)
    return kept


def _includes(wide: Obj, narrow: Obj) -> bool:
    any_value = wide.get("operator") == "Exists"
    if wide.get("key") != narrow.get("key") and ("key" in wide or not any_value):
        return False
    if "effect" in wide and wide["effect"] != narrow.get("effect"):
        return False
    limit = wide.get("tolerationSeconds") if wide.get("effect") == "NoExecute" else None
    if limit is not None and narrow.get("tolerationSeconds", limit + 1) > limit:
        return False
    return any_value or (narrow.get("operator") == "Equal" and narrow.get("value") == wide.get("value"))
