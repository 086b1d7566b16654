"""The environment variables that make every client use one kubeconfig by default."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

# Each of these prefixes makes some client ignore its kubeconfig.
_OVERRIDES = ("KUBERNETES_SERVICE_", "KUBERNETES_MASTER", "PYKUBE_KUBERNETES_", "HELM_KUBE")


def client_environment(
    kubeconfig: Path, inherited: Mapping[str, str], *, scratch: Path, is_local: bool
) -> dict[str, str]:
    variables = {name: value for name, value in inherited.items() if not name.startswith(_OVERRIDES)}
    variables["KUBECONFIG"] = str(kubeconfig)
    # kubectl and Helm cache discovery by the server's port, which a later cluster may get again.
    variables["KUBECACHEDIR"] = str(scratch / "cache")
    if is_local and any(name.lower() in ("https_proxy", "all_proxy") for name in inherited):
        exempt = inherited.get("no_proxy") or inherited.get("NO_PROXY") or ""
        variables |= dict.fromkeys(
            ("no_proxy", "NO_PROXY"), "*" if exempt == "*" else f"{exempt},127.0.0.1".lstrip(",")
        )
    return variables
