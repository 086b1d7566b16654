"""What a pod spec gets when it does not say."""

from __future__ import annotations

from kubeling._core.objects import Obj
from kubeling._schema.decoding import Defaults


def _container(container: Obj) -> None:
    image, _, digest = container.get("image", "").partition("@")
    tag = image.rpartition("/")[2].partition(":")[2]
    is_latest = tag == "latest" or (image and not tag and not digest)
    container.setdefault("imagePullPolicy", "Always" if is_latest else "IfNotPresent")
    container.setdefault("terminationMessagePath", "/dev/termination-log")
    container.setdefault("terminationMessagePolicy", "File")


def _volume(volume: Obj) -> None:
    if len(volume) == 1:
        volume["emptyDir"] = {}


_FILE_MODE = {"defaultMode": 0o644}

POD_SPEC_DEFAULTS: Defaults = {
    "PodSpec": {
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "securityContext": {},
        "schedulerName": "default-scheduler",
    },
    "Container": _container,
    "EphemeralContainer": _container,
    "Probe": {"timeoutSeconds": 1, "periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3},
    "HTTPGetAction": {"path": "/", "scheme": "HTTP"},
    "ObjectFieldSelector": {"apiVersion": "v1"},
    "Volume": _volume,
    "ConfigMapVolumeSource": _FILE_MODE,
    "SecretVolumeSource": _FILE_MODE,
    "DownwardAPIVolumeSource": _FILE_MODE,
    "ProjectedVolumeSource": _FILE_MODE,
}
