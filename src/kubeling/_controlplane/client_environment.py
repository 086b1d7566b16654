"""The environment variables under which every client's default configuration leads to one kubeconfig."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

# Each would lead some client past its kubeconfig.
_OVERRIDES = ("KUBERNETES_SERVICE_", "KUBERNETES_MASTER", "PYKUBE_KUBERNETES_", "HELM_KUBE")


def leading_to(kubeconfig: Path, usual: Mapping[str, str], *, scratch: Path, is_local: bool) -> dict[str, str]:
    variables = {name: value for name, value in usual.items() if not name.startswith(_OVERRIDES)}
    variables["KUBECONFIG"] = str(kubeconfig)
    # kubectl and Helm cache discovery by the server's port, which a later cluster may get again.
    variables["KUBECACHEDIR"] = str(scratch / "cache")
    if is_local and any(each.lower() in ("https_proxy", "all_proxy") for each in usual):
        exempt = usual.get("no_proxy") or usual.get("NO_PROXY") or ""
        variables |= dict.fromkeys(
            ("no_proxy", "NO_PROXY"), "*" if exempt == "*" else f"{exempt},127.0.0.1".lstrip(",")
        )
    return variables
