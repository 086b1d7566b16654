"""The PodSecurity admission plugin, and the standards that a namespace's labels ask for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from kubeling._apimachinery import resources
from kubeling._apimachinery.errors import invalid
from kubeling._apimachinery.field_errors import FieldError, Invalid
from kubeling._apimachinery.objects import Obj, dig, labels_of, name_of
from kubeling._apimachinery.resources import NAMESPACES, PODS
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._apiserver.admission.chain import UPDATE, AdmissionAttributes, AdmissionPlugin, routes_of

_LABEL = "pod-security.kubernetes.io/"
_LEVELS = ("privileged", "baseline", "restricted")
_VERSION = re.compile(r"latest|v1\.(0|[1-9][0-9]{0,17})")
_LATEST = int(KUBERNETES_VERSION.split(".")[1])

_TEMPLATE = ("spec", "template")
_POD_AT = {
    PODS: (),
    resources.POD_TEMPLATES: ("template",),
    resources.REPLICATION_CONTROLLERS: _TEMPLATE,
    resources.REPLICA_SETS: _TEMPLATE,
    resources.DEPLOYMENTS: _TEMPLATE,
    resources.STATEFUL_SETS: _TEMPLATE,
    resources.DAEMON_SETS: _TEMPLATE,
    resources.JOBS: _TEMPLATE,
    resources.CRON_JOBS: ("spec", "jobTemplate", *_TEMPLATE),
}
_MODES = frozenset((f"{_LABEL}enforce", f"{_LABEL}warn"))
_MOST_PODS_CHECKED = 3000


class Standard(Struct, frozen=True):
    """A level of the standards at one version (`api.LevelVersion`)."""

    level: str
    version: str

    def __str__(self) -> str:
        return f"{self.level}:{self.version}"

    @property
    def strictness(self) -> int:
        """The level as a number. Zero allows everything."""
        return _LEVELS.index(self.level)

    def violations(self, pod: Obj) -> list[tuple[str, str]]:
        """The reason and the detail of each violation by a pod or a template."""
        if not self.strictness:
            return []
        from kubeling._apiserver.admission.pod_security import standards

        minor = _LATEST if self.version == "latest" else int(self.version.removeprefix("v1."))
        return standards.violations(self.level, minor, pod)


def _enforced(labels: Mapping[str, str]) -> Standard:
    return _standard(labels, "enforce", Standard("privileged", "latest"))


def _warned(labels: Mapping[str, str]) -> Standard:
    """Unless it says otherwise, a namespace warns of what it enforces, so that a workload's author hears of it."""
    strict = _enforced(labels)
    follows = f"{_LABEL}warn" not in labels and strict.strictness
    return _standard(labels, "warn", strict if follows else Standard("privileged", "latest"))


def _standard(labels: Mapping[str, str], mode: str, default: Standard) -> Standard:
    """A label that cannot be read means the strictest."""
    level, version = labels.get(_LABEL + mode, default.level), labels.get(f"{_LABEL}{mode}-version", default.version)
    return Standard(level if level in _LEVELS else "restricted", version if _VERSION.fullmatch(version) else "latest")


def _label_errors(labels: Mapping[str, str]) -> Iterator[FieldError]:
    for key in (_LABEL + mode for mode in ("enforce", "audit", "warn")):
        if (level := labels.get(key, "privileged")) not in _LEVELS:
            yield Invalid(f"metadata.labels[{key}]", level, f"must be one of {', '.join(_LEVELS)}")
        if not _VERSION.fullmatch(version := labels.get(f"{key}-version", "latest")):
            yield Invalid(f"metadata.labels[{key}-version]", version, 'must be "latest" or "v1.x"')


class PodSecurity(AdmissionPlugin):
    """The plugin that refuses pods below their namespace's standard, and warns of workloads and existing pods."""

    routes = (*routes_of(NAMESPACES, *_POD_AT), (UPDATE, PODS, "ephemeralcontainers"))

    async def validate(self, attrs: AdmissionAttributes) -> None:
        resource = attrs.ctx.served.resource
        if resource == NAMESPACES:
            self._check_namespace(attrs)
            return
        namespace = self._lister.find(NAMESPACES, "", attrs.ctx.namespace)
        if not namespace or (_MODES.isdisjoint(labels := labels_of(namespace)) and not attrs.ctx.audit):
            return
        pod = dig(attrs.object, *_POD_AT[resource])
        if not pod or (resource == PODS and attrs.old and _images(pod) == _images(attrs.old)):
            return
        if audit := attrs.ctx.audit:
            if resource == PODS:
                audit.add(f"{_LABEL}enforce-policy", str(_enforced(labels)))
            if finding := _finding(_standard(labels, "audit", Standard("privileged", "latest")), pod):
                audit.add(f"{_LABEL}audit-violations", f"would violate {finding}")
        if resource == PODS and (finding := _finding(_enforced(labels), pod)):
            raise attrs.forbidden(f"violates {finding}")
        if finding := _finding(_warned(labels), pod):
            attrs.ctx.warn(f"would violate {finding}")

    def _check_namespace(self, attrs: AdmissionAttributes) -> None:
        labels, before = labels_of(attrs.object), labels_of(attrs.old) if attrs.old else {}
        if (errors := list(_label_errors(labels))) and errors != list(_label_errors(before)):
            raise invalid("", NAMESPACES.kind, attrs.name, errors)
        new, old = _enforced(labels), _enforced(before)
        if attrs.old and new.strictness and (new.version != old.version or new.strictness > old.strictness):
            attrs.ctx.warn(*self._warnings_of_pods(attrs.name, new))

    def _warnings_of_pods(self, namespace: str, standard: Standard) -> Iterator[str]:
        pods, names = self._lister.list(PODS, namespace), dict[str, list[str]]()
        if len(pods) > _MOST_PODS_CHECKED:
            checked = f"the first {_MOST_PODS_CHECKED} of {len(pods)} existing pods"
            yield f"new PodSecurity enforce level only checked against {checked}"
        for pod in pods[:_MOST_PODS_CHECKED]:
            if reasons := ", ".join(reason for reason, _ in standard.violations(pod)):
                names.setdefault(reasons, []).append(name_of(pod))
        if names:
            level = f'the new PodSecurity enforce level "{standard}"'
            yield f"existing pods in namespace {quote(namespace)} violate {level}"
        yield from sorted(f"{first}{_and_others(len(rest))}: {reasons}" for reasons, (first, *rest) in names.items())


def _finding(standard: Standard, pod: Obj) -> str:
    violations = ", ".join(f"{reason} ({detail})" for reason, detail in standard.violations(pod))
    return violations and f'PodSecurity "{standard}": {violations}'


def _images(pod: Obj) -> list[str | None]:
    """An update that starts no new program is let through, so that a pod from before the label can still be managed."""
    keys = ("initContainers", "containers", "ephemeralContainers")
    return [container.get("image") for key in keys for container in pod["spec"].get(key, ())]


def _and_others(count: int) -> str:
    return f" (and {count} other pod{'s' * (count > 1)})" if count else ""
