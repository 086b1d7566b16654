"""Runs a kubeconfig's credential plugin, and reads the ExecCredential that it prints."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import sys
from datetime import UTC, datetime

import msgspec

from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.times import parse_time
from kubeling._client.errors import KubeconfigError
from kubeling._client.kubeconfig import ExecConfig, Server, without_nulls
from kubeling._schema.serializer.yaml import YamlError, read_documents
from kubeling._util.programs import find_program

_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_TIMEOUT_SECONDS = 300  # Long enough for a person to sign in.
# A plugin written in Go prints this for a time that it has not set.
_ZERO_TIME = datetime.min.replace(tzinfo=UTC)


class ExecCredentialStatus(msgspec.Struct, rename="camel"):
    """The credentials that a plugin issues."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: str = ""


class _ExecCredential(msgspec.Struct, rename="camel"):
    """A plugin's whole output."""

    api_version: str
    status: ExecCredentialStatus


async def run_plugin(plugin: ExecConfig, server: Server) -> tuple[ExecCredentialStatus, float]:
    """The credentials, and the time at which they expire."""
    name = f"the credential plugin {plugin.command}"
    if plugin.api_version not in _VERSIONS:
        raise KubeconfigError(f"{name} must have the apiVersion {' or '.join(_VERSIONS)}")
    answer = _parse(await _output(plugin, server, name), name)
    status = answer.status
    if answer.api_version != plugin.api_version:
        raise KubeconfigError(f"{name} did not print an ExecCredential of version {plugin.api_version}")
    has_certificate, has_key = bool(status.client_certificate_data), bool(status.client_key_data)
    if has_certificate != has_key or not (status.token or has_key):
        raise KubeconfigError(f"{name} must print a token, or a certificate with its key")
    try:
        expires = parse_time(status.expiration_timestamp) if status.expiration_timestamp else _ZERO_TIME
    except ValueError:
        raise KubeconfigError(f"{name} printed an expirationTimestamp that is not an RFC 3339 time") from None
    return status, math.inf if expires == _ZERO_TIME else expires.timestamp()


async def _output(plugin: ExecConfig, server: Server, name: str) -> bytes:
    interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise KubeconfigError(f"{name} needs a terminal, and standard input is not one")
    spec = {"interactive": interactive, **({"cluster": _cluster_info(server)} if plugin.provide_cluster_info else {})}
    request = msgspec.json.encode({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})
    variables = {variable.name: variable.value for variable in plugin.env}
    try:
        process = await asyncio.create_subprocess_exec(
            find_program(plugin.command),
            *plugin.args,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": request.decode()},
        )
    except OSError as error:
        raise KubeconfigError(f"cannot run {name}: {error.strerror}\n{plugin.install_hint}".strip()) from None
    except ValueError as error:
        raise KubeconfigError(f"cannot run {name}: {error}") from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _TIMEOUT_SECONDS)
    except TimeoutError:
        raise KubeconfigError(f"{name} gave no answer in {_TIMEOUT_SECONDS} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise KubeconfigError(f"{name} failed with exit status {process.returncode}")
    return output


def _parse(output: bytes, name: str) -> _ExecCredential:
    """Kubernetes reads what begins with a brace as JSON, and all else as YAML."""
    try:
        if output.lstrip().startswith(b"{"):
            value = msgspec.json.decode(output)
        else:
            value = next((document.value for document in read_documents(output)), None)
        return msgspec.convert(without_nulls(value), _ExecCredential)
    except YamlError as error:
        # The parser's own words may quote the token.
        raise KubeconfigError(f"{name} did not print an ExecCredential: line {error.line} is not valid YAML") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise KubeconfigError(f"{name} did not print an ExecCredential: {error}") from None


def _cluster_info(server: Server) -> Obj:
    extensions = {extension.name: extension.extension for extension in server.extensions}
    fields = {
        "server": server.server,
        "tls-server-name": server.tls_server_name,
        "insecure-skip-tls-verify": server.insecure_skip_tls_verify,
        "certificate-authority-data": server.authority(),
        "proxy-url": server.proxy_url,
        "disable-compression": server.disable_compression,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return without_empty(**fields)
