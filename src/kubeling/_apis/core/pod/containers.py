"""Validates a pod's regular, init and ephemeral containers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from kubeling._apimachinery.field_errors import (
    Duplicate,
    FieldError,
    Forbidden,
    Invalid,
    NotFound,
    NotSupported,
    Path,
    Required,
)
from kubeling._apimachinery.objects import Obj
from kubeling._apis.core.pod import env, probes, resources, security_context, volume_mounts
from kubeling._apis.validation.fields import FieldValidator, all_of, each, forbids, holds, non_empty, one_of, required
from kubeling._apis.validation.formats import dns_label, port_name, port_number, protocol
from kubeling._helpers.pods import containers_of, is_sidecar

_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_NOT_EPHEMERAL = "cannot be set for an Ephemeral Container"

trimmed_image = FieldValidator(
    "image", holds(lambda image: image == image.strip(), "must not have leading or trailing whitespace")
)
_port = all_of(
    FieldValidator("containerPort", non_empty(port_number)),
    FieldValidator("hostPort", port_number),
    FieldValidator("protocol", protocol),
)


def _ports(ports: list[Obj], at: Path) -> Iterator[FieldError]:
    names = set()
    for index, port in enumerate(ports):
        here = at / index
        if name := port.get("name"):
            if errors := list(port_name(name, here / "name")):
                yield from errors
            elif name in names:
                yield Duplicate(here / "name", name)
            names.add(name)
        yield from _port(port, here)


def _host_port_conflicts(containers: Iterable[Obj], at: Path) -> Iterator[FieldError]:
    taken = set()
    for position, container in enumerate(containers):
        for index, port in enumerate(container.get("ports", ())):
            if "hostPort" in port:
                if (key := f"{port['protocol']}/{port.get('hostIP', '')}/{port['hostPort']}") in taken:
                    yield Duplicate(at / position / "ports" / index / "hostPort", key)
                taken.add(key)


def _resize_policies(policies: list[Obj], at: Path, spec: Obj) -> Iterator[FieldError]:
    seen = set()
    for index, policy in enumerate(policies):
        resource, restart = policy["resourceName"], policy["restartPolicy"]
        if resource in seen:
            yield Duplicate(at / index, resource)
        seen.add(resource)
        for value, supported in ((resource, ("cpu", "memory")), (restart, ("NotRequired", "RestartContainer"))):
            if value not in supported:
                yield NotSupported(at, value, supported) if value else Required(at)
        if spec["restartPolicy"] == "Never" and restart != "NotRequired":
            yield Invalid(at, restart, "must be 'NotRequired' when `restartPolicy` is 'Never'")


_identity_and_environment = all_of(
    FieldValidator("name", required, dns_label),
    FieldValidator("image", required),
    FieldValidator("terminationMessagePolicy", one_of("File", "FallbackToLogsOnError")),
    FieldValidator("ports", _ports),
    FieldValidator("env", env.env),
    FieldValidator("envFrom", env.env_from),
)
_pull_policy = FieldValidator("imagePullPolicy", one_of("Always", "IfNotPresent", "Never"))
_runs_to_completion = forbids("may not be set for init containers without restartPolicy=Always", "lifecycle", *_PROBES)
_no_sub_paths = FieldValidator("volumeMounts", each(forbids(_NOT_EPHEMERAL, "subPath", "subPathExpr")))


class ContainerValidator:
    """Validator of the containers of one pod spec, whose names must be unique across all three lists."""

    def __init__(self, spec: Obj, at: Path, volumes: Mapping[str, Obj]) -> None:
        self._spec, self._at, self._volumes = spec, at, volumes
        self._names: set[str] = set()

    def errors(self) -> Iterator[FieldError]:
        spec, at = self._spec, self._at
        if not spec["containers"]:
            yield Required(at / "containers")
        for key, check in (
            ("containers", self._hooks),
            ("initContainers", self._init),
            ("ephemeralContainers", self._ephemeral),
        ):
            for index, container in enumerate(spec.get(key) or ()):
                here, name = at / key / index, container["name"]
                yield from self._common(container, here)
                if name in self._names:
                    yield Duplicate(here / "name", name)
                # Kubernetes does not count an init container's empty name as taken.
                elif name or key != "initContainers":
                    self._names.add(name)
                yield from check(container, here)
        yield from _host_port_conflicts(spec["containers"] or (), at / "containers")

    def _common(self, container: Obj, at: Path) -> Iterator[FieldError]:
        yield from _identity_and_environment(container, at)
        if "volumeMounts" in container:
            yield from volume_mounts.mounts(container, at, self._volumes)
        if "volumeDevices" in container:
            yield from volume_mounts.devices(container, at, self._volumes)
        yield from _pull_policy(container, at)
        if bounds := container["resources"]:
            yield from resources.requirements(bounds, at / "resources")
            if "claims" in bounds:
                yield from resources.claim_uses(bounds["claims"], at / "resources" / "claims", self._spec)
        if "resizePolicy" in container:
            yield from _resize_policies(container["resizePolicy"], at / "resizePolicy", self._spec)
        if context := container.get("securityContext"):
            yield from security_context.container_context(context, at / "securityContext", self._spec)

    def _hooks(self, container: Obj, at: Path) -> Iterator[FieldError]:
        if hooks := container.get("lifecycle"):
            yield from probes.lifecycle(hooks, at / "lifecycle", self._spec["terminationGracePeriodSeconds"])
        yield from probes.probes(container, at)

    def _init(self, container: Obj, at: Path) -> Iterator[FieldError]:
        # Init containers run one at a time, so each has the host's ports to itself.
        yield from _host_port_conflicts([container], self._at / "initContainers")
        yield from (self._hooks if is_sidecar(container) else _runs_to_completion)(container, at)

    def _ephemeral(self, container: Obj, at: Path) -> Iterator[FieldError]:
        yield from trimmed_image(container, at)
        target = container.get("targetContainerName")
        if target and all(other["name"] != target for other in containers_of(self._spec)):
            yield NotFound(at / "targetContainerName", target)
        for key in ("ports", "resources", "resizePolicy", *_PROBES, "lifecycle"):
            if key in container and (key != "resources" or container[key]):
                yield Forbidden(at / key, _NOT_EPHEMERAL)
        yield from _no_sub_paths(container, at)
