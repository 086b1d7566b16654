"""The Pod Security Standards that a namespace's labels ask for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from kubeling._apimachinery.field_errors import FieldError, Invalid
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.version import KUBERNETES_VERSION

LABEL = "pod-security.kubernetes.io/"
_LEVELS = ("privileged", "baseline", "restricted")
_VERSION = re.compile(r"latest|v1\.(0|[1-9][0-9]{0,17})")
_LATEST = int(KUBERNETES_VERSION.split(".")[1])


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
        from kubeling._apiserver.admission.pod_security import baseline, inspection, restricted

        minor = _LATEST if self.version == "latest" else int(self.version.removeprefix("v1."))
        inspected = inspection.Inspected(dig(pod, "metadata", "annotations", default={}), pod["spec"], minor)
        checks = baseline.CHECKS if self.level == "baseline" else restricted.checks(minor)
        return [violation for check in checks for violation in check(inspected)]


def enforced(labels: Mapping[str, str]) -> Standard:
    return _standard(labels, "enforce", Standard("privileged", "latest"))


def warned(labels: Mapping[str, str]) -> Standard:
    """Unless it says otherwise, a namespace warns of what it enforces, so that a workload's author hears of it."""
    strict = enforced(labels)
    follows = f"{LABEL}warn" not in labels and strict.strictness
    return _standard(labels, "warn", strict if follows else Standard("privileged", "latest"))


def _standard(labels: Mapping[str, str], mode: str, default: Standard) -> Standard:
    """A label that cannot be read means the strictest."""
    level, version = labels.get(LABEL + mode, default.level), labels.get(f"{LABEL}{mode}-version", default.version)
    return Standard(level if level in _LEVELS else "restricted", version if _VERSION.fullmatch(version) else "latest")


def label_errors(labels: Mapping[str, str]) -> Iterator[FieldError]:
    for key in (LABEL + mode for mode in ("enforce", "audit", "warn")):
        if (level := labels.get(key, "privileged")) not in _LEVELS:
            yield Invalid(f"metadata.labels[{key}]", level, f"must be one of {', '.join(_LEVELS)}")
        if not _VERSION.fullmatch(version := labels.get(f"{key}-version", "latest")):
            yield Invalid(f"metadata.labels[{key}-version]", version, 'must be "latest" or "v1.x"')
