"""Finds, merges and resolves kubeconfig files as kubectl does."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from kubeling._client.errors import KubeconfigError, without_values
from kubeling._core.objects import Obj
from kubeling._core.text import quote
from kubeling._schema.yaml import YamlError, read_documents

T = TypeVar("T")

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_SECTIONS = ("cluster", "user", "context")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Entry(msgspec.Struct, frozen=True, rename="kebab"):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # Entries hold secrets.


class Server(_Entry, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[Obj, ...] = ()


class Variable(_Entry, frozen=True):
    name: str
    value: str = ""


class Plugin(_Entry, frozen=True, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(_Entry, frozen=True):
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: Plugin | None = None
    auth_provider: Obj | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)


class _Context(_Entry, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


@dataclass(frozen=True, slots=True)
class Access:
    """One context, resolved: where the cluster is, who we are there, and the namespace to assume."""

    server: Server
    user: User
    namespace: str


def load_access(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    *,
    environ: Mapping[str, str] = os.environ,
    service_account: Path = SERVICE_ACCOUNT,
) -> Access:
    """From the given file; or else from `KUBECONFIG`, `~/.kube/config` or the pod's service account."""
    config = _merged(kubeconfig, environ)
    if context or config["current-context"]:
        return _resolve(config, context or config["current-context"])
    if config["context"]:
        raise KubeconfigError(f"the kubeconfig has no current context: choose one of {', '.join(config['context'])}")
    if not kubeconfig and environ.get("KUBERNETES_SERVICE_HOST") and (service_account / "token").exists():
        return _in_cluster(environ, service_account)
    if kubeconfig:
        raise KubeconfigError(f"{kubeconfig} has no context")
    raise KubeconfigError("no cluster is configured: name a kubeconfig, or set KUBECONFIG")


def context_names(kubeconfig: str | os.PathLike[str] | None = None) -> list[str]:
    return list(_merged(kubeconfig, os.environ)["context"])


def _merged(kubeconfig: str | os.PathLike[str] | None, environ: Mapping[str, str]) -> Obj:
    if kubeconfig:
        return _merge([_read(Path(kubeconfig).expanduser())])
    listed = [Path(each) for each in environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    return _merge(_read(each) for each in listed or [Path.home() / ".kube" / "config"] if each.exists())


def _merge(configs: Iterable[Obj]) -> Obj:
    """The first file to define a name, or the current context, wins. Entries are never mixed."""
    merged: Obj = {"current-context": "", **{section: {} for section in _SECTIONS}}
    for config in configs:
        merged["current-context"] = merged["current-context"] or config["current-context"]
        for section in _SECTIONS:
            merged[section] = {**config[section], **merged[section]}
    return merged


def _resolve(config: Obj, context_name: str) -> Access:
    context = _entry(config, "context", context_name, _Context)
    server = _entry(config, "cluster", context.cluster, Server)
    user = _entry(config, "user", context.user, User) if context.user else User()
    if not server.server:
        raise KubeconfigError(f"the kubeconfig's cluster {quote(context.cluster)} has no server")
    if user.auth_provider:
        raise KubeconfigError(f"the user {quote(context.user)} has an auth-provider: only exec plugins are supported")
    return Access(server, user, context.namespace or "default")


def _entry(config: Obj, section: str, name: str, shape: type[T]) -> T:
    if name not in config[section]:
        known = ", ".join(sorted(config[section])) or "none"
        raise KubeconfigError(f"the kubeconfig has no {section} {quote(name)} (it has: {known})")
    try:
        return msgspec.convert(config[section][name], shape)
    except msgspec.ValidationError as error:
        raise KubeconfigError(f"the kubeconfig's {section} {quote(name)} is malformed: {error}") from None


def _read(path: Path) -> Obj:
    try:
        document = next((each.value for each in read_documents(path.read_bytes())), None) or {}
        config: Obj = {"current-context": str(document.get("current-context") or "")}
        for section in _SECTIONS:
            entries = document.get(f"{section}s") or ()
            config[section] = {str(each["name"]): _anchored(each.get(section) or {}, path) for each in entries}
    except OSError as error:
        raise KubeconfigError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except YamlError as error:
        raise KubeconfigError(f"{path}:{error.line}: {without_values(error.cause)}") from None
    except (AttributeError, KeyError, TypeError):
        raise KubeconfigError(f"{path} is not a kubeconfig: expected named clusters, users and contexts") from None
    return config


def _anchored(entry: Obj, file: Path) -> Obj:
    """Without nulls, and with its paths counted from the file that it was written in."""
    folder = file.absolute().parent
    entry = {key: value for key, value in entry.items() if value is not None}
    for key, value in entry.items():
        # A bare command is looked up in PATH instead.
        if value and (key in _PATH_FIELDS or (key == "command" and ("/" in value or os.sep in value))):
            entry[key] = str(folder / value)
        elif key == "exec":
            entry[key] = _anchored(value, file)
        elif key.endswith("-data") and isinstance(value, str):
            entry[key] = "".join(value.split())
    return entry


def _in_cluster(environ: Mapping[str, str], folder: Path) -> Access:
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "443")
    address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    own = (folder / "namespace").read_text().strip() if (folder / "namespace").exists() else ""
    return Access(
        Server(server=address, certificate_authority=str(folder / "ca.crt")),
        User(token_file=str(folder / "token")),
        environ.get("POD_NAMESPACE") or own or "default",
    )
