"""The `oidc` auth provider: gives the kubeconfig's ID token, refreshes it when it expires, and saves the new one."""

from __future__ import annotations

import base64
import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote_plus

import httpx2
import msgspec

from kubeling._client.errors import KubeconfigError
from kubeling._client.kubeconfig import Origin, Server, without_nulls
from kubeling._client.transport import is_loopback, proxy_from_environment, server_context
from kubeling._schema.serializer.yaml import YamlError, read_documents, write_document

# A token is given up this long before its end, since the API server's clock may be ahead.
_CLOCK_SKEW_SECONDS = 10
_REQUEST_SECONDS = 10
# An issuer's own words may quote a token, so only OAuth's error codes are shown.
_ERROR_CODES = ("invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type")
_LOCK_SECONDS = 30


class _Claims(msgspec.Struct):
    """The part of an ID token that says when it expires."""

    exp: float = 0


class _IssuerMetadata(msgspec.Struct):
    """The part of an issuer's discovery document that says where tokens are refreshed."""

    token_endpoint: str


class _TokenResponse(msgspec.Struct):
    """An issuer's answer to a refresh."""

    id_token: str | None = None
    refresh_token: str | None = None


def id_token(config: Mapping[str, str], origin: Origin) -> tuple[str, float]:
    """A valid token and the time until which to use it. It may block, on the issuer or on the kubeconfig's lock."""
    token = config.get("id-token", "")
    if _usable_until(token) <= time.time():
        try:
            token = _refreshed(config, origin)
        except KubeconfigError as error:
            raise KubeconfigError(
                f"the OIDC id-token is missing or expired, and cannot be refreshed: {error}"
            ) from None
    return token, _usable_until(token)


def _usable_until(token: str) -> float:
    if not token:
        return 0
    try:
        _, claims, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp - _CLOCK_SKEW_SECONDS
    except (ValueError, msgspec.DecodeError):
        raise KubeconfigError("the OIDC id-token is not a JSON Web Token") from None


def _refreshed(loaded: Mapping[str, str], origin: Origin) -> str:
    """A refresh token may be good only once, so it is spent while the kubeconfig is locked and open for writing."""
    with _editing_provider_config(origin) as config:
        if any(config.get(key) != loaded.get(key) for key in ("idp-issuer-url", "client-id")):
            raise KubeconfigError(f"the user's issuer or client has changed in {origin.file}")
        # Another process may have refreshed it since the file was loaded.
        if _usable_until(token := config.get("id-token", "")) > time.time():
            return token
        answer = _exchange(config)
        if answer.refresh_token:
            config["refresh-token"] = answer.refresh_token
        if not answer.id_token:
            raise KubeconfigError("the issuer gave no id_token: sign in again, with the scope openid")
        _usable_until(answer.id_token)
        config["id-token"] = answer.id_token
        return answer.id_token


def _exchange(config: Mapping[str, str]) -> _TokenResponse:
    for key in ("refresh-token", "idp-issuer-url", "client-id"):
        if not config.get(key):
            raise KubeconfigError(f"the kubeconfig has no {key}: sign in again")
    issuer = config["idp-issuer-url"].removesuffix("/")
    client_id, secret = config["client-id"], config.get("client-secret", "")
    grant = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    try:
        with _client(issuer, config) as client:
            response = client.get(f"{issuer}/.well-known/openid-configuration", follow_redirects=True)
        if not response.is_success:
            raise KubeconfigError(f"{issuer} answered {response.status_code} when asked for its configuration")
        endpoint = msgspec.json.decode(response.content, type=_IssuerMetadata).token_endpoint
        with _client(endpoint, config) as client:
            # Issuers differ in where they want the client's credentials, and kubectl tries both places in this order.
            response = client.post(endpoint, data=grant, auth=(quote_plus(client_id), quote_plus(secret)))
            if response.is_client_error:
                credentials = {"client_id": client_id, **({"client_secret": secret} if secret else {})}
                second = client.post(endpoint, data=grant | credentials)
                # An issuer that refused the grant itself has given the real cause the first time.
                response = second if second.is_success or "invalid_grant" not in response.text else response
        if not response.is_success:
            code = next((f" ({code})" for code in _ERROR_CODES if code in response.text), "")
            advice = ": sign in again" if response.is_client_error else ""
            raise KubeconfigError(f"{issuer} answered {response.status_code}{code}{advice}")
        return msgspec.json.decode(response.content, type=_TokenResponse)
    except httpx2.RequestError as error:
        # A protocol error quotes the bytes that it could not read.
        cause = error if isinstance(error, httpx2.ConnectError) else type(error).__name__
        raise KubeconfigError(f"cannot reach {issuer}: {cause}") from None
    except (msgspec.DecodeError, UnicodeError, httpx2.InvalidURL):
        raise KubeconfigError(f"{issuer} did not answer as an OIDC issuer") from None


def _client(address: str, config: Mapping[str, str]) -> httpx2.Client:
    def require_tls(request: httpx2.Request) -> None:
        if request.url.scheme != "https" and not is_loopback(request.url.host):
            raise KubeconfigError("the issuer's URLs must be https")

    try:
        authority = Server(
            certificate_authority=config.get("idp-certificate-authority", ""),
            certificate_authority_data=base64.b64decode(config.get("idp-certificate-authority-data", "")),
        )
        return httpx2.Client(
            verify=server_context(authority),
            proxy=proxy_from_environment(httpx2.URL(address)),
            trust_env=False,
            timeout=_REQUEST_SECONDS,
            event_hooks={"request": [require_tls]},
        )
    except ValueError:
        raise KubeconfigError("idp-certificate-authority-data is not base64, or the proxy is not a URL") from None


@contextlib.contextmanager
def _editing_provider_config(origin: Origin) -> Iterator[dict[str, str]]:
    """The provider's config as the file now has it. Changes are saved even if the block fails."""
    if not origin.file.is_file():
        raise KubeconfigError(f"the kubeconfig {origin.file} is not a file that new tokens could be written to")
    try:
        with _locked(origin.file), origin.file.open("r+b") as file:
            try:
                documents = [document.value for document in read_documents(file.read())]
                [named] = [entry for entry in documents[0]["users"] if entry and entry.get("name") == origin.user]
                stored = named["user"]["auth-provider"]["config"]
                before = msgspec.convert(without_nulls(stored), dict[str, str])
            except (YamlError, LookupError, AttributeError, TypeError, ValueError, msgspec.ValidationError):
                raise KubeconfigError(f"the kubeconfig {origin.file} no longer has this user's auth-provider") from None
            config = dict(before)
            try:
                yield config
            finally:
                if config != before:
                    stored.update(config)
                    _overwrite(file, "---\n".join(map(write_document, documents)).encode())
    except OSError as error:
        raise KubeconfigError(f"cannot write {error.filename or origin.file}: {error.strerror}") from None


@contextlib.contextmanager
def _locked(kubeconfig: Path) -> Iterator[None]:
    """Holds the lock file that kubectl also takes."""
    lock, deadline = kubeconfig.with_name(f"{kubeconfig.name}.lock"), time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            lock.touch(0o600, exist_ok=False)
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise KubeconfigError(f"{lock} exists: remove it if nothing is writing the kubeconfig") from None
            time.sleep(0.05)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


def _overwrite(file: BinaryIO, content: bytes) -> None:
    """Writes in place, as kubectl does, which keeps the file's owner, mode, links and mounts.

    The file first grows by blank lines, so that a full disk stops the write while the old content is still whole.
    """
    size = file.tell()
    file.write(b"\n" * (len(content) - size))
    file.flush()
    file.seek(0)
    file.write(content.ljust(size, b"\n"))
    file.truncate(len(content))
