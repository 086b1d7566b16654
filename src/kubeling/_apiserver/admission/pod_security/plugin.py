"""The PodSecurity admission plugin."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import resources
from kubeling._apimachinery.errors import invalid
from kubeling._apimachinery.objects import Obj, dig, labels_of, name_of
from kubeling._apimachinery.resources import NAMESPACES, PODS
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.chain import UPDATE, AdmissionAttributes, AdmissionPlugin, routes_of
from kubeling._apiserver.admission.pod_security.policy import LABEL, Standard, enforced, label_errors, warned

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
_MODES = frozenset((f"{LABEL}enforce", f"{LABEL}warn"))
_MOST_PODS_CHECKED = 3000


class PodSecurity(AdmissionPlugin):
    """The plugin that refuses pods below their namespace's standard, and warns of workloads and existing pods."""

    routes = (*routes_of(NAMESPACES, *_POD_AT), (UPDATE, PODS, "ephemeralcontainers"))

    async def validate(self, attrs: AdmissionAttributes) -> None:
        resource = attrs.ctx.served.resource
        if resource == NAMESPACES:
            self._check_namespace(attrs)
            return
        namespace = self._lister.find(NAMESPACES, "", attrs.ctx.namespace)
        if not namespace or _MODES.isdisjoint(labels := labels_of(namespace)):
            return
        pod = dig(attrs.object, *_POD_AT[resource])
        if resource == PODS:
            if attrs.old and _images(pod) == _images(attrs.old):
                return
            if finding := _finding(enforced(labels), pod):
                raise attrs.forbidden(f"violates {finding}")
        if pod and (finding := _finding(warned(labels), pod)):
            attrs.ctx.warn(f"would violate {finding}")

    def _check_namespace(self, attrs: AdmissionAttributes) -> None:
        labels, before = labels_of(attrs.object), labels_of(attrs.old) if attrs.old else {}
        if (errors := list(label_errors(labels))) and errors != list(label_errors(before)):
            raise invalid("", NAMESPACES.kind, attrs.name, errors)
        new, old = enforced(labels), enforced(before)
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
