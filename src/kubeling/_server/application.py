"""Every request: authenticate, route, answer, and turn a failure into a Status."""

from __future__ import annotations

import platform
import sys

import msgspec

from kubeling._core.environment import log
from kubeling._core.errors import ApiError, internal_error, method_not_allowed, no_such_route, unavailable
from kubeling._core.objects import Obj
from kubeling._core.text import quote
from kubeling._core.version import KUBERNETES_VERSION
from kubeling._registry.access import openid
from kubeling._registry.registry import Registry
from kubeling._server import discovery
from kubeling._server.messages import JSON, Request, Response
from kubeling._server.negotiation import negotiate, respond
from kubeling._server.options import agent_of
from kubeling._server.resources import serve_resource
from kubeling._server.routes import attributes_of

_HEALTH = ("healthz", "livez", "readyz")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class Application:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def handle(self, request: Request) -> Response:
        registry, call = self._registry, None
        with registry.environment.activity:
            try:
                user = registry.authenticator.authenticate(request.certified, request.headers)
                asked = attributes_of(request)
                if asked.path:
                    registry.authorizer.require(user, asked)
                    return self._serve_path(request)
                call = registry.admit_call(user, agent_of(request), asked)
                response = await serve_resource(registry, request, asked.verb, call)
            except ApiError as error:
                response = Response.of_error(error)
            except Exception as error:
                log.exception("failed to answer %s %s", request.method, quote(request.path))
                response = Response.of_error(
                    internal_error(f"a fault in Kubeling ({type(error).__name__}): see its log")
                )
        if call and call.warnings:
            response.warn(call.warnings)
        return response

    def _serve_path(self, request: Request) -> Response:
        response = self._find(request, request.path.strip("/").split("/"))
        if response is None:
            raise no_such_route()
        if request.method not in ("GET", "HEAD"):
            raise method_not_allowed()
        return response

    def _find(self, request: Request, parts: list[str]) -> Response | None:
        catalog = self._registry.catalog
        document: Obj | None = None
        match parts:
            case [endpoint] | [endpoint, "ping" | "etcd"] if endpoint in _HEALTH:
                return self._health(request, endpoint)
            case ["openapi", *_]:
                from kubeling._server.openapi.documents import serve_openapi

                return serve_openapi(catalog, request)
            case ["api" | "apis" as root]:
                offer = negotiate(request, [discovery.AGGREGATED], [discovery.AGGREGATED_VERSION])
                if offer.kind:
                    response = Response.of_json(discovery.aggregated(catalog, core=root == "api"))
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
                return Response.of_json(openid.configuration(request.header("host")))
            case ["openid", "v1", "jwks"]:
                keys = openid.key_set(self._registry.authenticator.signer)
                return Response(200, msgspec.json.encode(keys), "application/jwk-set+json")
            case ["version"]:
                document = _version()
            case [""]:
                document = {"paths": self._paths()}
        return respond(request, negotiate(request, (), ()), msgspec.json.encode(document)) if document else None

    def _health(self, request: Request, endpoint: str) -> Response:
        return Response.of_text(f"[+]ping ok\n{endpoint} check passed\n" if "verbose" in request.query else "ok")

    def _paths(self) -> list[str]:
        paths = [
            "/api",
            "/api/v1",
            "/.well-known/openid-configuration",
            "/openid/v1/jwks",
            "/apis",
            "/openapi/v2",
            "/openapi/v3",
            "/version",
            *(f"/{each}" for each in _HEALTH),
        ]
        for group, versions in self._registry.catalog.groups.items():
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
