"""The paths that name no resource: discovery, OpenAPI, health, metrics and the version."""

from __future__ import annotations

import platform
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import msgspec

from kubeling._apimachinery.errors import method_not_allowed, no_such_route, unavailable
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._apiserver.endpoints import discovery
from kubeling._apiserver.endpoints.metrics import CONTENT_TYPE, Metrics
from kubeling._apiserver.endpoints.response_body import negotiate, respond
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.registry import Registry
from kubeling._helpers.serviceaccount import ISSUER
from kubeling._storage.store import Store

if TYPE_CHECKING:
    from kubeling._apiserver.endpoints.openapi import DocumentCache

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

_HEALTH_ENDPOINTS = ("healthz", "livez", "readyz")


class NonResourceHandler:
    """The handler of one server's plain paths."""

    def __init__(self, registry: Registry, metrics: Metrics) -> None:
        self._registry, self._metrics = registry, metrics
        # The latest OpenAPI document of each path that has custom kinds.
        self._openapi_cache: DocumentCache = {}

    async def serve(self, request: HttpRequest) -> HttpResponse:
        response = self._find(request)
        if response is None:
            raise no_such_route()
        if request.method not in ("GET", "HEAD"):
            raise method_not_allowed()
        return response

    def _find(self, request: HttpRequest) -> HttpResponse | None:
        registry, resources = self._registry, self._registry.resources
        document: Obj | None = None
        match request.path.strip("/").split("/"):
            case [endpoint, *check] if endpoint in _HEALTH_ENDPOINTS:
                return _health(registry.store, request, endpoint, "/".join(check))
            case ["metrics"]:
                return HttpResponse(200, self._metrics.render().encode(), CONTENT_TYPE)
            case ["openapi", *_]:
                from kubeling._apiserver.endpoints.openapi import serve_openapi

                return serve_openapi(resources, self._openapi_cache, request)
            case ["api" | "apis" as root]:
                accepted = negotiate(request, [discovery.AGGREGATED], [discovery.AGGREGATED_VERSION], True)
                if accepted.kind:
                    groups = msgspec.json.encode(discovery.aggregated(resources, core=root == "api"))
                    response = respond(request, accepted, groups)
                    response.content_type += f";g=apidiscovery.k8s.io;v=v2;as={discovery.AGGREGATED}"
                    return response
                host = request.headers.first("host")
                document = discovery.core_versions(host) if root == "api" else discovery.group_list(resources)
            case ["api", version]:
                document = discovery.resource_list(resources, "", version)
            case ["apis", group]:
                document = discovery.group(resources, group)
            case ["apis", group, version] if group:
                if reason := resources.unavailable.get(f"{group}/{version}"):
                    raise unavailable(reason)
                document = discovery.resource_list(resources, group, version)
            case [".well-known", "openid-configuration"]:
                return HttpResponse.of_json(_openid_configuration(request.headers.first("host")))
            case ["openid", "v1", "jwks"]:
                keys = {"keys": [registry.authenticator.signer.public_key]}
                return HttpResponse(200, msgspec.json.encode(keys), "application/jwk-set+json")
            case ["version"]:
                document = _version()
            case [""]:
                document = {"paths": _paths(resources.groups)}
        if not document:
            return None
        return respond(request, negotiate(request, (), (), "kind" in document), msgspec.json.encode(document))


def _paths(groups: Mapping[str, Iterable[str]]) -> list[str]:
    paths = ["/api", "/api/v1", "/apis", "/openapi/v2", "/openapi/v3", "/metrics", "/version"]
    paths += ("/.well-known/openid-configuration", "/openid/v1/jwks", *(f"/{name}" for name in _HEALTH_ENDPOINTS))
    for group, versions in groups.items():
        if group:
            paths += [f"/apis/{group}", *(f"/apis/{group}/{version}" for version in versions)]
    return sorted(paths)


def _openid_configuration(host: str) -> Obj:
    """The document by which another system verifies the cluster's tokens."""
    return {
        "issuer": ISSUER,
        "jwks_uri": f"https://{host}/openid/v1/jwks",
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["ES256"],
    }


def _version() -> Obj:
    major, minor, _ = KUBERNETES_VERSION.split(".")
    machine = platform.machine().lower()
    return {
        "major": major,
        "minor": minor,
        "emulationMajor": major,
        "emulationMinor": minor,
        "minCompatibilityMajor": major,
        "minCompatibilityMinor": str(int(minor) - 1),
        # A suffix after `+` is build metadata, which a chart's `kubeVersion` constraint ignores.
        "gitVersion": f"v{KUBERNETES_VERSION}+kubeling",
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "1970-01-01T00:00:00Z",
        "goVersion": "",
        "compiler": sys.implementation.name,
        "platform": f"{platform.system().lower()}/{_ARCHITECTURES.get(machine, machine)}",
    }


def _health(store: Store, request: HttpRequest, endpoint: str, check: str) -> HttpResponse | None:
    """A store that cannot be written makes the server unready, but a restart would not help."""
    # The store's check has the name that Kubernetes gives it, whatever the backend.
    checks = {"ping": True, "etcd": endpoint == "livez" or store.is_ready}
    if check:
        if check not in checks:
            return None
        checks = {check: checks[check]}
    excluded, lines, has_passed = request.query.get("exclude", ()), "", True
    for name, is_healthy in checks.items():
        if name in excluded:
            lines += f"[+]{name} excluded: ok\n"
        else:
            # Anyone may ask, so the cause is only logged.
            lines += f"[+]{name} ok\n" if is_healthy else f"[-]{name} failed: reason withheld\n"
            has_passed &= is_healthy
    if not has_passed:
        return HttpResponse.of_text(f"{lines}{endpoint} check failed\n", 500)
    is_verbose = "verbose" in request.query and not check
    return HttpResponse.of_text(f"{lines}{endpoint} check passed\n" if is_verbose else "ok")
