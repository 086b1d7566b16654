"""Validates a pod's regular, init and ephemeral containers, with their environment, probes and lifecycle hooks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, NotFound, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apis.core.pod import resources, security_context
from kubeling._apis.core.pod.downward_api import IDENTITY_FIELDS, field_reference, resource_reference
from kubeling._apis.core.pod.volumes import volume_devices, volume_mounts
from kubeling._apis.validation import fields, formats
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, each, holds, one_of, required
from kubeling._apis.validation.metadata import as_prefix
from kubeling._helpers.pods import containers_of, is_sidecar


def _is_variable_name(name: str) -> bool:
    return name.isascii() and name.isprintable() and "=" not in name


_variable_name = holds(
    _is_variable_name,
    "a valid environment variable name must consist only of printable ASCII characters other than '='",
)
_key_reference = all_of(
    FieldValidator("name", formats.dns_subdomain, absent=""), FieldValidator("key", required, formats.config_key)
)
_PLACEMENT = ("spec.nodeName", "spec.serviceAccountName")
_ADDRESSES = ("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
_value_sources = all_of(
    FieldValidator("fieldRef", field_reference(*IDENTITY_FIELDS, *_PLACEMENT, *_ADDRESSES)),
    FieldValidator("resourceFieldRef", resource_reference),
    FieldValidator("configMapKeyRef", _key_reference),
    FieldValidator("secretKeyRef", _key_reference),
)
_SEVERAL = "may not have more than one field specified at a time"


def _value_from(variable: Obj, at: Path) -> Iterator[FieldError]:
    source, at = variable["valueFrom"], at / "valueFrom"
    yield from _value_sources(source, at)
    if not source:
        choices = "`fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`"
        yield Invalid(at, "", f"must specify one of: {choices}")
    elif "value" in variable:
        yield Invalid(at, "", "may not be specified when `value` is not empty")
    elif len(source) > 1:
        yield Invalid(at, "", _SEVERAL)


_named_variable = FieldValidator("name", required, _variable_name)


def _env(variables: list[Obj], at: Path) -> Iterator[FieldError]:
    for index, variable in enumerate(variables):
        if not (variable["name"] and _is_variable_name(variable["name"])):
            yield from _named_variable(variable, at / index)
        if "valueFrom" in variable:
            yield from _value_from(variable, at / index)


# Kubernetes validates this name as if it were a `generateName`.
_source_name = fields.formatted(lambda name: names.dns_subdomain(as_prefix(name)))
_imported = all_of(
    FieldValidator("prefix", _variable_name),
    FieldValidator("configMapRef", FieldValidator("name", required, _source_name)),
    FieldValidator("secretRef", FieldValidator("name", required, _source_name)),
)


def _env_from(imports: list[Obj], at: Path) -> Iterator[FieldError]:
    for index, imported in enumerate(imports):
        yield from _imported(imported, at / index)
        if (count := len(imported.keys() - {"prefix"})) != 1:
            yield Invalid(at, "", _SEVERAL if count else "must specify one of: `configMapRef` or `secretRef`")


_header_name = fields.formatted(
    names.matching(
        "[-A-Za-z0-9]+", "a valid HTTP header must consist of alphanumeric characters or '-'", "X-Header-Name"
    )
)


_ACTIONS: dict[str, Validator] = {
    "exec": FieldValidator("command", required),
    "httpGet": all_of(
        FieldValidator("port", formats.port_number_or_name),
        FieldValidator("scheme", one_of("HTTP", "HTTPS")),
        FieldValidator("httpHeaders", fields.each_unindexed(lambda header, at: _header_name(header["name"], at))),
    ),
    "tcpSocket": FieldValidator("port", formats.port_number_or_name),
    "grpc": FieldValidator("port", formats.port_number),
    # The limit on a sleep is the pod's grace period, so `_lifecycle` validates it.
    "sleep": all_of(),
}


def _one_action(handler: Obj, at: Path) -> Iterator[FieldError]:
    if not (chosen := [key for key in _ACTIONS if key in handler]):
        yield Required(at, "must specify a handler type")
        return
    yield from _ACTIONS[chosen[0]](handler[chosen[0]], at / chosen[0])
    for key in chosen[1:]:
        yield Forbidden(at / key, "may not specify more than 1 handler type")


_PROBE_COUNTS = ("initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold")


_probe = (
    _one_action,
    formats.not_negative(*_PROBE_COUNTS),
    FieldValidator("terminationGracePeriodSeconds", formats.positive),
)
_succeeds_once = FieldValidator("successThreshold", holds(lambda count: count == 1, "must be 1"))
_no_grace_period = FieldValidator(
    "terminationGracePeriodSeconds", formats.misplaced("must not be set for readinessProbes")
)

_probes = all_of(
    FieldValidator("livenessProbe", *_probe, _succeeds_once),
    FieldValidator("readinessProbe", *_probe, _no_grace_period),
    FieldValidator("startupProbe", *_probe, _succeeds_once),
)


def _lifecycle(hooks: Obj, at: Path, grace_seconds: int) -> Iterator[FieldError]:
    for name in ("postStart", "preStop"):
        if (hook := hooks.get(name)) is None:
            continue
        yield from _one_action(hook, at / name)
        if hook.keys() == {"sleep"} and not 0 <= (seconds := hook["sleep"]["seconds"]) <= grace_seconds:
            detail = f"must be non-negative and less than terminationGracePeriodSeconds ({grace_seconds})"
            yield Invalid(at / name / "sleep", seconds, detail)


_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_NOT_EPHEMERAL = "cannot be set for an Ephemeral Container"

trimmed_image = FieldValidator(
    "image", holds(lambda image: image == image.strip(), "must not have leading or trailing whitespace")
)
_port = all_of(
    FieldValidator("containerPort", fields.non_empty(formats.port_number)),
    FieldValidator("hostPort", formats.port_number),
    FieldValidator("protocol", formats.protocol),
)


def _ports(ports: list[Obj], at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, port in enumerate(ports):
        here = at / index
        if name := port.get("name"):
            if errors := list(formats.port_name(name, here / "name")):
                yield from errors
            elif name in seen:
                yield Duplicate(here / "name", name)
            seen.add(name)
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
            yield from fields.non_empty(one_of(*supported))(value, at)
        if spec["restartPolicy"] == "Never" and restart != "NotRequired":
            yield Invalid(at, restart, "must be 'NotRequired' when `restartPolicy` is 'Never'")


_identity_and_environment = all_of(
    FieldValidator("name", required, formats.dns_label),
    FieldValidator("image", required),
    FieldValidator("terminationMessagePolicy", one_of("File", "FallbackToLogsOnError")),
    FieldValidator("ports", _ports),
    FieldValidator("env", _env),
    FieldValidator("envFrom", _env_from),
)
_pull_policy = FieldValidator("imagePullPolicy", one_of("Always", "IfNotPresent", "Never"))
_runs_to_completion = fields.forbids(
    "may not be set for init containers without restartPolicy=Always", "lifecycle", *_PROBES
)
_no_sub_paths = FieldValidator("volumeMounts", each(fields.forbids(_NOT_EPHEMERAL, "subPath", "subPathExpr")))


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
            yield from volume_mounts(container, at, self._volumes)
        if "volumeDevices" in container:
            yield from volume_devices(container, at, self._volumes)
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
            yield from _lifecycle(hooks, at / "lifecycle", self._spec["terminationGracePeriodSeconds"])
        yield from _probes(container, at)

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
