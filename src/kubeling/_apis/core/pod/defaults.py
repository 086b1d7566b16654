"""The defaults of a pod spec, and the further defaults that a Pod gets and a template does not."""

from __future__ import annotations

import re
from functools import lru_cache

from kubeling._apimachinery.objects import Obj, edited, same, with_value, without_empty
from kubeling._apis.core.persistentvolumeclaim_spec import CLAIM_SPEC_DEFAULTS
from kubeling._apis.core.pod.resources import is_huge_pages, is_pod_level
from kubeling._apis.validation.formats import rounded_resources
from kubeling._helpers.pod_resources import pod_limits, pod_requests
from kubeling._schema.serializer.decoding import Defaults

_HOST_PART = "[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_PATH_PART = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"(?P<name>(?:(?:{_HOST_PART}(?:\.{_HOST_PART})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?/)?{_PATH_PART}(?:/{_PATH_PART})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?P<digest>@(?:sha256:[a-f0-9]{64}|sha384:[a-f0-9]{96}|sha512:[a-f0-9]{128}))?",
    re.ASCII,
)
_IMAGE_ID = re.compile("[a-f0-9]{64}")
_LONGEST_IMAGE_NAME = 255
_LONGEST_IMAGE = 1024


def _repository(name: str) -> str:
    """An image's path in its registry."""
    first, slash, rest = name.partition("/")
    if slash and re.search("[.:A-Z]|^localhost$", first):
        return rest
    return name if slash else f"library/{name}"


@lru_cache(maxsize=1024)
def _pull_policy(image: str) -> str:
    """A name that cannot be parsed has no tag, not even the implied `latest`."""
    parts = _IMAGE.fullmatch(image)
    if not parts or len(_repository(parts["name"])) > _LONGEST_IMAGE_NAME or _IMAGE_ID.fullmatch(image):
        return "IfNotPresent"
    return "Always" if parts["tag"] == "latest" or not (parts["tag"] or parts["digest"]) else "IfNotPresent"


def _container(container: Obj) -> None:
    if "imagePullPolicy" not in container:
        container["imagePullPolicy"] = _pull_policy(container.get("image", "")[:_LONGEST_IMAGE])
    container.setdefault("terminationMessagePath", "/dev/termination-log")
    container.setdefault("terminationMessagePolicy", "File")


def _volume(volume: Obj) -> None:
    if len(volume) == 1:
        volume["emptyDir"] = {}


_SPEC = {
    "restartPolicy": "Always",
    "terminationGracePeriodSeconds": 30,
    "dnsPolicy": "ClusterFirst",
    "securityContext": {},
    "schedulerName": "default-scheduler",
}
_round_overhead = rounded_resources("overhead")


def _spec(spec: Obj) -> None:
    for key, value in _SPEC.items():
        spec.setdefault(key, value)
    if account := spec.get("serviceAccountName") or spec.get("serviceAccount"):
        spec["serviceAccountName"] = spec["serviceAccount"] = account
    _round_overhead(spec)


def without_empty_overhead(holder: Obj) -> Obj:
    """Drops `overhead: {}`. Decoding keeps it for admission, which refuses it in a new pod."""
    return with_value(holder, ("spec", "overhead"), None) if holder["spec"].get("overhead") == {} else holder


def _template(template: Obj) -> None:
    template["spec"] = without_empty_overhead(template)["spec"]


def _pod(pod: Obj) -> None:
    spec = {"enableServiceLinks": True, **pod["spec"]}
    for key in ("initContainers", "containers"):
        if containers := spec.get(key):
            completed = [_completed(container, "hostNetwork" in spec) for container in containers]
            spec[key] = containers if completed == containers else completed
    if spec.get("resources"):
        spec["resources"] = _pod_level_resources(spec)
    if spec["terminationGracePeriodSeconds"] < 0:
        spec["terminationGracePeriodSeconds"] = 1
    if not same(spec, pod["spec"]):
        pod["spec"] = spec


def _completed(container: Obj, on_host_network: bool) -> Obj:
    resources = container["resources"]
    if "limits" in resources and resources["limits"].keys() - resources.get("requests", ()):
        requests = dict(sorted((resources["limits"] | resources.get("requests", {})).items()))
        container = {**container, "resources": {**resources, "requests": requests}}
    if on_host_network and "ports" in container:
        ports = [without_empty(hostPort=port["containerPort"]) | port for port in container["ports"]]
        container = {**container, "ports": ports}
    return container


def _pod_level_resources(spec: Obj) -> Obj:
    """Defaults pod-level requests to the containers' total requests, or else to the pod-level limits."""
    resources: Obj = spec["resources"]
    limits, requests = resources.get("limits", {}), resources.get("requests", {})
    if not limits and not requests:
        return resources
    containers = edited(spec, resources=None, overhead=None)
    huge = {name: str(total) for name, total in pod_limits(containers).items() if is_huge_pages(name)}
    if limits := {name: total for name, total in huge.items() if name not in requests} | limits:
        asked = {name: str(total) for name, total in pod_requests(containers).items() if name in ("cpu", "memory")}
        requests = {name: limit for name, limit in limits.items() if is_pod_level(name)} | asked | requests
    return resources | without_empty(limits=dict(sorted(limits.items())), requests=dict(sorted(requests.items())))


def _addresses(status: Obj) -> None:
    """Keeps `podIP` and `podIPs` in step. Where they disagree, `podIP` wins."""
    address, addresses = status.get("podIP"), status.get("podIPs")
    if address and (not addresses or addresses[0]["ip"] != address):
        status["podIPs"] = [{"ip": address}]
    elif addresses and addresses[0]["ip"]:
        status["podIP"] = addresses[0]["ip"]


_FILE_MODE = {"defaultMode": 0o644}

POD_SPEC_DEFAULTS: Defaults = {
    "PodSpec": _spec,
    "PodTemplateSpec": _template,
    "Container": _container,
    "EphemeralContainer": _container,
    "ResourceRequirements": rounded_resources("limits", "requests"),
    "Probe": {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3},
    "HTTPGetAction": {"path": "/", "scheme": "HTTP"},
    "GRPCAction": {"service": ""},
    "ObjectFieldSelector": {"apiVersion": "v1"},
    "Volume": _volume,
    "HostPathVolumeSource": {"type": ""},
    "AzureDiskVolumeSource": {"readOnly": False},
    "ConfigMapVolumeSource": _FILE_MODE,
    "SecretVolumeSource": _FILE_MODE,
    "DownwardAPIVolumeSource": _FILE_MODE,
    "ProjectedVolumeSource": _FILE_MODE,
    "ServiceAccountTokenProjection": {"expirationSeconds": 3600},
    **CLAIM_SPEC_DEFAULTS,
}
POD_DEFAULTS: Defaults = {
    **POD_SPEC_DEFAULTS,
    "Pod": _pod,
    "PodStatus": _addresses,
    "ContainerStatus": rounded_resources("allocatedResources"),
}
