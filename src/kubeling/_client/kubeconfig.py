"""Finds, merges and resolves kubeconfig files as kubectl does."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._client.errors import KubeconfigError, without_values
from kubeling._schema.serializer.yaml import YamlError, read_documents

T = TypeVar("T")

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_SECTIONS = ("cluster", "user", "context")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _KubeconfigEntry(msgspec.Struct, frozen=True, rename="kebab"):
    """The base of a kubeconfig's records."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # Entries hold secrets.


class Extension(_KubeconfigEntry, frozen=True):
    """A cluster's named extension."""

    name: str = ""
    extension: Any = None


class Server(_KubeconfigEntry, frozen=True):
    """A kubeconfig's cluster: client-go's `Cluster`."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()

    @property
    def uses_tls(self) -> bool:
        return self.server.startswith("https://")

    def authority(self) -> bytes:
        return data_or_file(self.certificate_authority_data, self.certificate_authority)


class Variable(_KubeconfigEntry, frozen=True):
    """An environment variable for a credential plugin."""

    name: str
    value: str = ""


class ExecConfig(_KubeconfigEntry, frozen=True, rename="camel"):
    """A user's credential plugin."""

    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class AuthProvider(_KubeconfigEntry, frozen=True):
    """A user's `auth-provider`."""

    name: str = ""
    config: dict[str, str] = msgspec.field(default_factory=dict)


class AuthInfo(_KubeconfigEntry, frozen=True):
    """A kubeconfig's user."""

    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: ExecConfig | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)


class _KubeconfigContext(_KubeconfigEntry, frozen=True):
    """A kubeconfig's context."""

    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Definition(NamedTuple):
    """An entry's fields, and the file that defines it."""

    fields: Obj
    file: Path


class Origin(NamedTuple):
    """The kubeconfig that defines a user, and the user's name there."""

    file: Path
    user: str


@dataclass(frozen=True, slots=True)
class RestConfig:
    """One context, resolved: where the cluster is, who we are there, and the namespace to assume."""

    server: Server
    user: AuthInfo
    namespace: str
    origin: Origin | None = None
    # Empty for a pod's service account.
    context: str = ""


def load_access(
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    *,
    environ: Mapping[str, str] = os.environ,
    service_account: Path = SERVICE_ACCOUNT,
) -> RestConfig:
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


def data_or_file(data: bytes, path: str) -> bytes:
    try:
        return data or (Path(path).read_bytes() if path else b"")
    except OSError as error:
        raise KubeconfigError(f"cannot read {path}, which the kubeconfig names: {error.strerror}") from None


def without_nulls(value: Any) -> Any:
    """Reads null as Go does: a field is not set, and an item of a list is empty. An extension's content is kept."""
    if isinstance(value, list):
        return ["" if item is None else without_nulls(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: field for key, field in value.items() if field is not None}
    return {key: field if key == "extension" else without_nulls(field) for key, field in fields.items()}


def _merged(kubeconfig: str | os.PathLike[str] | None, environ: Mapping[str, str]) -> Obj:
    """The first file to define a name, or the current context, wins. Entries are never mixed."""
    if kubeconfig:
        return _read(Path(kubeconfig).expanduser())
    listed = [Path(name) for name in environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    merged: Obj = {"current-context": "", **{section: {} for section in _SECTIONS}}
    for config in (_read(path) for path in listed or [Path.home() / ".kube" / "config"] if path.exists()):
        merged["current-context"] = merged["current-context"] or config["current-context"]
        for section in _SECTIONS:
            merged[section] = {**config[section], **merged[section]}
    return merged


def _resolve(config: Obj, context_name: str) -> RestConfig:
    context = _entry(config, "context", context_name, _KubeconfigContext)
    server = _entry(config, "cluster", context.cluster, Server)
    if not server.server:
        raise KubeconfigError(f"the kubeconfig's cluster {quote(context.cluster)} has no server")
    try:
        address, username, password = _split_server(server.server)
    except ValueError:
        # The URL is not shown, since it may hold a password.
        raise KubeconfigError(
            f"the server of the kubeconfig's cluster {quote(context.cluster)} is not an http or https URL, or host:port"
        ) from None
    server = msgspec.structs.replace(server, server=address)
    user, origin = AuthInfo(), None
    # Plain HTTP carries no credentials, so its user need not exist.
    if context.user in config["user"] or (context.user and server.uses_tls):
        user = _entry(config, "user", context.user, AuthInfo)
        origin = Origin(config["user"][context.user].file, context.user)
    if username:
        user = msgspec.structs.replace(user, username=username, password=password, token="", token_file="")
    return RestConfig(server, user, context.namespace or "default", origin, context_name)


def _split_server(server: str) -> tuple[str, str, str]:
    """The URL that paths are added to, and the user name and password that were in it. kubectl's default is `http`."""
    url = urlsplit(server.strip() if "://" in server else f"http://{server.strip()}")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError
    path = "".join(f"/{segment}" for segment in url.path.split("/") if segment)
    address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{path}"
    return address, unquote(url.username or ""), unquote(url.password or "")


def _entry(config: Obj, section: str, name: str, shape: type[T]) -> T:
    if name not in config[section]:
        known = ", ".join(sorted(config[section])) or "none"
        raise KubeconfigError(f"the kubeconfig has no {section} {quote(name)} (it has: {known})")
    try:
        return msgspec.convert(config[section][name].fields, shape)
    except msgspec.ValidationError as error:
        raise KubeconfigError(f"the kubeconfig's {section} {quote(name)} is malformed: {error}") from None


def _read(path: Path) -> Obj:
    try:
        document = without_nulls(next((document.value for document in read_documents(path.read_bytes())), None)) or {}
        config: Obj = {"current-context": str(document.get("current-context", ""))}
        for section in _SECTIONS:
            config[section] = {}
            for entry in filter(None, document.get(f"{section}s") or ()):
                if (name := str(entry.get("name", ""))) in config[section]:
                    raise KubeconfigError(f"{path} has more than one {section} named {quote(name)}")
                config[section][name] = _Definition(_normalized(entry.get(section) or {}, path), path.absolute())
    except OSError as error:
        raise KubeconfigError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except YamlError as error:
        raise KubeconfigError(f"{path}:{error.line}: {without_values(error.cause)}") from None
    except (AttributeError, TypeError, ValueError):
        raise KubeconfigError(f"{path} is not a kubeconfig: expected named clusters, users and contexts") from None
    return config


def _normalized(entry: Obj, file: Path) -> Obj:
    """The entry with its relative paths resolved against its file's folder, and its other fields in one spelling."""
    folder, entry = file.absolute().parent, dict(entry)
    for key, value in entry.items():
        # A bare command is looked up in PATH instead.
        if value and (key in _PATH_FIELDS or (key == "command" and ("/" in value or os.sep in value))):
            entry[key] = value if Path(value).is_absolute() else os.path.normpath(folder / value)
        elif key == "exec":
            entry[key] = _normalized(value, file)
        elif key.endswith("-data") and isinstance(value, str):
            entry[key] = "".join(value.split())
        elif key.endswith("-data") and isinstance(value, list):
            entry[key] = bytes(value)
        elif key == "extensions":
            entry[key] = list(filter(None, value))
    return entry


def _in_cluster(environ: Mapping[str, str], folder: Path) -> RestConfig:
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "443")
    address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    own = (folder / "namespace").read_text().strip() if (folder / "namespace").exists() else ""
    return RestConfig(
        Server(server=address, certificate_authority=str(folder / "ca.crt")),
        AuthInfo(token_file=str(folder / "token")),
        environ.get("POD_NAMESPACE") or own or "default",
    )
