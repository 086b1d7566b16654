"""Warnings for a valid pod spec (GetWarningsForPod)."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import Path
from kubeling._apimachinery.objects import Obj, annotations_of, dig
from kubeling._apimachinery.text import quote
from kubeling._apis.core.persistentvolumeclaim_spec import claim_spec_warnings, fractional_bytes
from kubeling._apis.core.pod.annotations import annotation_warnings
from kubeling._apis.core.pod.helpers import every_container
from kubeling._apis.validation.fields import cached, values_at
from kubeling._apis.validation.ip_formats import ip_warnings
from kubeling._helpers.node_affinity import PREFERRED, REQUIRED

STABLE_NODE_LABELS = {
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "beta.kubernetes.io/os": "kubernetes.io/os",
    "beta.kubernetes.io/instance-type": "node.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
}
DEPRECATED_NODE_LABELS = {
    beta: f'deprecated since v1.{14 if beta.endswith(("/arch", "/os")) else 17}; use "{stable}" instead'
    for beta, stable in STABLE_NODE_LABELS.items()
} | {"node-role.kubernetes.io/master": 'use "node-role.kubernetes.io/control-plane" instead'}
_DEPRECATED_SOURCES = {
    "photonPersistentDisk": "deprecated in v1.11, non-functional in v1.16+",
    "gitRepo": "deprecated in v1.11, and disabled by default in v1.33+",
    "scaleIO": "deprecated in v1.16, non-functional in v1.22+",
    "flocker": "deprecated in v1.22, non-functional in v1.25+",
    "storageos": "deprecated in v1.22, non-functional in v1.25+",
    "quobyte": "deprecated in v1.22, non-functional in v1.25+",
    "glusterfs": "deprecated in v1.25, non-functional in v1.26+",
    "cephfs": "deprecated in v1.28, non-functional in v1.31+",
    "rbd": "deprecated in v1.28, non-functional in v1.31+",
}
_FILE_SOURCES = {"configMap": "ConfigMap", "secret": "Secret", "downwardAPI": "DownwardAPI", "projected": "Projected"}
_POD_AFFINITY_TERMS = [
    f"affinity.{kind}.{terms}"
    for kind in ("podAffinity", "podAntiAffinity")
    for terms in (REQUIRED, f"{PREFERRED}.podAffinityTerm")
]
_NO_SELECTOR = "a null labelSelector results in matching no pod"
_DROPPED = "which may be dropped when using apply"


def pod_warnings(pod: Obj, at: Path) -> Iterator[str]:
    """The warnings for a pod or a template."""
    spec, here = pod["spec"], at / "spec"
    yield from _placement(spec, here)
    if annotations := annotations_of(pod):
        yield from annotation_warnings(annotations, spec, at)
    yield from _repeats(spec, here)
    for index, volume in enumerate(spec.get("volumes", ())):
        yield from _volume(volume, here / "volumes" / index)
    ports: dict[str, list[tuple[Obj, Path]]] = {}
    for container, path in every_container(spec, here):
        yield from _container(container, path)
        if "ports" in container:
            yield from _ports(container["ports"], path / "ports", ports)
    if spec["terminationGracePeriodSeconds"] < 0:
        advice = "must be >= 0; negative values are invalid and will be treated as 1"
        yield f"{here}.terminationGracePeriodSeconds: {advice}"
    for field in _POD_AFFINITY_TERMS if "affinity" in spec else ():
        for term, path in values_at(spec, field, here):
            if "labelSelector" not in term:
                yield f"{path}.labelSelector: {_NO_SELECTOR}"
    for field in ("dnsConfig.nameservers", "hostAliases.ip") if "dnsConfig" in spec or "hostAliases" in spec else ():
        yield from ip_warnings(spec, field, here)


def deprecated_label_warning(key: str, at: Path) -> Iterator[str]:
    if key in DEPRECATED_NODE_LABELS:
        yield f"{at}: {key} is {DEPRECATED_NODE_LABELS[key]}"


def node_term_warnings(obj: Obj, terms: str, at: Path) -> Iterator[str]:
    """Warns of the node selector terms at the path `terms`."""
    for requirement, here in values_at(obj, f"{terms}.matchExpressions", at):
        yield from deprecated_label_warning(requirement["key"], here / "key")
        for value, path in values_at(requirement, "values", here):
            yield from (f"{path}: {value} is invalid, {problem}" for problem in names.label_value(value))


def _placement(spec: Obj, at: Path) -> Iterator[str]:
    for key in spec.get("nodeSelector", ()):
        if key in DEPRECATED_NODE_LABELS:
            yield f"{at}.nodeSelector[{key}]: {DEPRECATED_NODE_LABELS[key]}"
    if "affinity" in spec:
        yield from node_term_warnings(spec, f"affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms", at)
        yield from node_term_warnings(spec, f"affinity.nodeAffinity.{PREFERRED}.preference", at)
    for constraint, here in values_at(spec, "topologySpreadConstraints", at):
        yield from deprecated_label_warning(constraint["topologyKey"], here / "topologyKey")
        if "labelSelector" not in constraint:
            yield f"{here}.labelSelector: {_NO_SELECTOR}"


def _repeats(spec: Obj, at: Path) -> Iterator[str]:
    for key, field in (("hostAliases", "ip"), ("imagePullSecrets", "name")):
        seen = set()
        for index, item in enumerate(spec.get(key, ())):
            value = item.get(field, "")
            if value in seen:
                yield f"{at / key / index / field}: duplicate {field} {quote(value)}"
            if not value:
                yield f'{at / key / index / field}: invalid empty name ""'
            seen.add(value)


def source_warning(kind: str, at: Path) -> str:
    return f"{at / ('storageOS' if kind == 'storageos' else kind)}: {_DEPRECATED_SOURCES[kind]}"


def _volume(volume: Obj, at: Path) -> Iterator[str]:
    for kind, source in volume.items():
        if kind in _DEPRECATED_SOURCES:
            yield source_warning(kind, at)
        # A StatefulSet's volume that one of its claims replaces has not been validated.
        elif kind == "ephemeral" and (claim := dig(source, "volumeClaimTemplate", "spec")):
            yield from claim_spec_warnings(claim, at / "ephemeral.volumeClaimTemplate.spec")
        elif kind in _FILE_SOURCES and (kind != "projected" or any(_projected_warnings(source, at))):
            yield from _overlapping_files(volume["name"], kind, source)


def _overlapping_files(volume: str, kind: str, source: Obj) -> Iterator[str]:
    label = _FILE_SOURCES[kind]
    if kind == "projected":
        if not all(source["sources"] or ()):
            yield f"volume {quote(volume)} (Projected) has no sources provided"
        files = [file for projection in source["sources"] or () for file in _projected_files(projection)]
    else:
        if name := source.get("name") or source.get("secretName"):
            label += f" {quote(name)}"
        files = [(item["path"], "") for item in source.get("items", ())]
    seen: list[tuple[str, str]] = []
    for path, origin in files:
        path = path.rstrip("/")
        for other, other_origin in seen:
            if f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/"):
                one, another = _file_text(path, origin), _file_text(other, other_origin)
                yield f"volume {quote(volume)} ({label}): overlapping paths: {one} with {another}"
        seen.append((path, origin))


# Nearly every pod has the same projected volume, under a name of its own. Caching saves 2% of such a create.
_projected_warnings = cached(lambda source, _at: _overlapping_files("", "projected", source))


def _file_text(path: str, origin: str) -> str:
    return f"{quote(path)} ({origin})" if origin else quote(path)


def _projected_files(projection: Obj) -> Iterator[tuple[str, str]]:
    for kind, source in projection.items():
        if kind == "serviceAccountToken":
            yield source["path"], "ServiceAccountToken"
        else:
            origin = _FILE_SOURCES[kind] + (f" {quote(source['name'])}" if "name" in source else "")
            for item in source.get("items", ()):
                yield item["path"], origin


def _container(container: Obj, at: Path) -> Iterator[str]:
    for resource in ("memory", "ephemeral-storage") if container["resources"] else ():
        yield from fractional_bytes(container, ("limits", "requests"), resource, at)
    seen = set()
    for index, variable in enumerate(container.get("env", ())):
        name, value = variable["name"], variable.get("value", "")
        # A definition that extends the earlier value, as in `$(PATH):/bin`, is deliberate.
        if name in seen and (f"$({name})" not in value or value == f"$({name})"):
            yield f"{at / 'env' / index}: hides previous definition of {quote(name)}, {_DROPPED}"
        seen.add(name)


def _ports(ports: list[Obj], at: Path, seen: dict[str, list[tuple[Obj, Path]]]) -> Iterator[str]:
    """`seen` holds the earlier ports of the whole pod, both by number and by name."""
    for index, port in enumerate(ports):
        here, host, address = at / index, port.get("hostPort", 0), port.get("hostIP", "")
        if address and not host:
            shown = (
                f"{{Name:{port.get('name', '')} HostPort:{host} ContainerPort:{port['containerPort']} "
                f"Protocol:{port['protocol']} HostIP:{address}}}"
            )
            yield f"{here}: hostIP set without hostPort: {shown}"
        others = seen.setdefault(f"{port['containerPort']}/{port['protocol']}", [])
        for other, path in others:
            other_host, other_address = other.get("hostPort", 0), other.get("hostIP", "")
            if (host, address) == (other_host, other_address):
                yield f"{here}: duplicate port definition with {path}"
            elif not host or not other_host:
                yield f"{here}: overlapping port definition with {path}"
            elif host == other_host and bool(address) != bool(other_address):
                yield f"{here}: dangerously ambiguous port definition with {path}"
        others.append((port, here))
        if name := port.get("name"):
            if named := seen.setdefault(name, []):
                advice = f"services and probes that select ports by name will use {named[0][1]}"
                yield f"{here}: duplicate port name {quote(name)} with {named[0][1]}, {advice}"
            named.append((port, here))


def name_warnings(obj: Obj, use: str) -> Iterator[str]:
    if problems := names.dns_label(obj["metadata"]["name"]):
        advice = f"a DNS label is recommended: [{' '.join(problems)}]"
        yield f"metadata.name: this is used in {use}, which can result in surprising behavior; {advice}"
