"""Writes a cluster's kubeconfig, never over someone else's, and makes clients use it by default."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from pathlib import Path

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, dig
from kubeling._controlplane.credentials import Credentials
from kubeling._controlplane.private_files import write_private

_NAME = "kubeling"
# kubectl keeps the extension when it rewrites the file, which it does not do for a comment.
_TEMPLATE = f"""\
apiVersion: v1
kind: Config
current-context: {_NAME}
clusters:
- name: {_NAME}
  cluster:
    server: {{server}}
    certificate-authority-data: {{authority}}
contexts:
- name: {_NAME}
  context:
    cluster: {_NAME}
    user: {_NAME}
    namespace: {{namespace}}
users:
- name: {_NAME}
  user:
{{user}}
extensions:
- name: {_NAME}
  extension:
    written-by: {_NAME}
"""
# A variable with one of these prefixes makes some client ignore its kubeconfig.
_OVERRIDES = ("KUBERNETES_SERVICE_", "KUBERNETES_MASTER", "PYKUBE_KUBERNETES_", "HELM_KUBE")


def _base64(pem: str) -> str:
    return base64.b64encode(pem.encode()).decode()


def render(url: str, credentials: Credentials, user: dict[str, str], namespace: str = "default") -> str:
    entries = "\n".join(f"    {key}: {json.dumps(value)}" for key, value in user.items())
    authority = _base64(credentials.authority.certificate)
    return _TEMPLATE.format(server=url, authority=authority, namespace=json.dumps(namespace), user=entries)


def for_admin(url: str, credentials: Credentials) -> str:
    user = {
        "token": credentials.admin_token,
        "client-certificate-data": _base64(credentials.admin.certificate),
        "client-key-data": _base64(credentials.admin.key),
    }
    return render(url, credentials, user)


def needs_writing(path: Path, text: str) -> bool:
    """False if the user has edited our file and it still names this cluster. Raises if writing would lose anything."""
    try:
        existing = path.read_bytes()
    except FileNotFoundError:
        return True
    except OSError as error:
        raise _unwritable(path, error) from None
    if path.is_file() and existing in (b"", text.encode()):
        return True
    theirs, ours = _parsed(existing), _parsed(text.encode())
    if all(ours[key][0] in theirs[key] for key in ("clusters", "users")):
        return False
    entries = (entry for key in ("clusters", "users") for entry in theirs[key])
    if theirs["extensions"] != ours["extensions"] or any(dig(entry, "name") != _NAME for entry in entries):
        raise KubelingError(f"{path} holds what Kubeling did not write: name another file with --kubeconfig")
    return True


def write(path: Path, text: str) -> None:
    if needs_writing(path, text):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_private(path.resolve(), text)
        except OSError as error:
            raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> KubelingError:
    return KubelingError(f"cannot write the kubeconfig {path}: {error.strerror}. Name another file with --kubeconfig")


def _parsed(text: bytes) -> Obj:
    # PyYAML takes about 15 ms to import, and only a kubeconfig that has changed is parsed.
    from kubeling._schema.serializer.yaml import YamlError, read_documents

    try:
        config = next((document.value for document in read_documents(text)), None)
    except YamlError:
        config = None
    lists = {key: dig(config, key) for key in ("clusters", "users", "extensions")}
    return {key: value if isinstance(value, list) else [] for key, value in lists.items()}


def client_environment(
    kubeconfig: Path, inherited: Mapping[str, str], *, scratch: Path, is_local: bool
) -> dict[str, str]:
    variables = {name: value for name, value in inherited.items() if not name.startswith(_OVERRIDES)}
    variables["KUBECONFIG"] = str(kubeconfig)
    # kubectl and Helm cache discovery by the server's port, which a later cluster may get again.
    variables["KUBECACHEDIR"] = str(scratch / "cache")
    if is_local and any(name.lower() in ("https_proxy", "all_proxy") for name in inherited):
        exempt = inherited.get("no_proxy") or inherited.get("NO_PROXY") or ""
        variables["no_proxy"] = variables["NO_PROXY"] = "*" if exempt == "*" else f"{exempt},127.0.0.1".lstrip(",")
    return variables
