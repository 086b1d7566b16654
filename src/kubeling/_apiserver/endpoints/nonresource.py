"""The paths that name no resource: discovery, OpenAPI, health, metrics and the version."""

from __future__ import annotations

import platform
import sys

import msgspec

from kubeling._apimachinery.errors import method_not_allowed, no_such_route, unavailable
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._apiserver.authentication import openid
from kubeling._apiserver.endpoints import discovery
from kubeling._apiserver.endpoints.health import ENDPOINTS, health
from kubeling._apiserver.endpoints.metrics import CONTENT_TYPE, Metrics
from kubeling._apiserver.endpoints.negotiation import negotiate, respond
from kubeling._apiserver.http.messages import JSON, HttpRequest, HttpResponse
from kubeling._apiserver.registry.registry import Registry

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Paths:
    def __init__(self, registry: Registry, metrics: Metrics) -> None:
        self._registry, self._metrics = registry, metrics

    def serve(self, request: HttpRequest) -> HttpResponse:
        response = self._find(request, request.path.strip("/").split("/"))
        if response is None:
            raise no_such_route()
        if request.method not in ("GET", "HEAD"):
            raise method_not_allowed()
        return response

    def _find(self, request: HttpRequest, parts: list[str]) -> HttpResponse | None:
        catalog = self._registry.resources
        document: Obj | None = None
        match parts:
            case [endpoint, *check] if endpoint in ENDPOINTS:
                return health(self._registry.store, request, endpoint, "/".join(check))
            case ["metrics"]:
                return HttpResponse(200, self._metrics.render().encode(), CONTENT_TYPE)
            case ["openapi", *_]:
                from kubeling._apiserver.endpoints.openapi.documents import serve_openapi

                return serve_openapi(catalog, request)
            case ["api" | "apis" as root]:
                offer = negotiate(request, [discovery.AGGREGATED], [discovery.AGGREGATED_VERSION])
                if offer.kind:
                    response = HttpResponse.of_json(discovery.aggregated(catalog, core=root == "api"))
                    response.content_type = f"{JSON};g=apidiscovery.k8s.io;v=v2;as={discovery.AGGREGATED}"
                    return response
                is_core = root == "api"
                document = discovery.core_versions(request.header("host")) if is_core else discovery.group_list(catalog)
            case ["api", version]:
                document = discovery.resource_list(catalog, "", version)
            case ["apis", group]:
                document = discovery.group(catalog, group)
            case ["apis", group, version] if group:
                if reason := catalog.unavailable.get(f"{group}/{version}"):
                    raise unavailable(reason)
                document = discovery.resource_list(catalog, group, version)
            case [".well-known", "openid-configuration"]:
                return HttpResponse.of_json(openid.configuration(request.header("host")))
            case ["openid", "v1", "jwks"]:
                keys = openid.key_set(self._registry.authenticator.signer)
                return HttpResponse(200, msgspec.json.encode(keys), "application/jwk-set+json")
            case ["version"]:
                document = _version()
            case [""]:
                document = {"paths": self._paths()}
        return respond(request, negotiate(request, (), ()), msgspec.json.encode(document)) if document else None

    def _paths(self) -> list[str]:
        paths = [
            "/api",
            "/api/v1",
            "/.well-known/openid-configuration",
            "/openid/v1/jwks",
            "/apis",
            "/openapi/v2",
            "/openapi/v3",
            "/metrics",
            "/version",
            *(f"/{each}" for each in ENDPOINTS),
        ]
        for group, versions in self._registry.resources.groups.items():
            if group:
                paths += [f"/apis/{group}", *(f"/apis/{group}/{version}" for version in versions)]
        return sorted(paths)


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
