"""What can go wrong before the server has answered."""

from __future__ import annotations

import re

from kubeling._apimachinery.errors import KubelingError


class KubeconfigError(KubelingError):
    """The kubeconfig, or a file or program that it names, does not say how to reach a cluster."""


def without_values(cause: str) -> str:
    """A YAML parser's complaint without the text that it quotes, which may be a password that starts with `*`."""
    return re.sub(r"(?<=anchor ').*(?=')|(?<=decode `).*(?=`)", "***", cause, flags=re.DOTALL)
