"""The Accept header: which encoding a client wants, and whether it wants tables or metadata in place of objects."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

import msgspec

from kubeling._core.errors import ApiError
from kubeling._server.bodies import YAML
from kubeling._server.messages import JSON, Request, Response
from kubeling._server.routes import is_true


class Offer(msgspec.Struct, frozen=True):
    media_type: str
    # The kind to answer with in place of the resource's own, and its apiVersion.
    kind: str
    api_version: str


@lru_cache(maxsize=64)
def _offers(accept: str) -> tuple[Offer, ...]:
    """Those that we can encode, best first."""
    weighted: list[tuple[float, int, int, Offer]] = []
    for clause in accept.split(","):
        media_type, *rest = (part.strip() for part in clause.split(";"))
        parameters = {key.strip(): value.strip() for key, _, value in (each.partition("=") for each in rest)}
        if media_type in (JSON, YAML, "application/*", "*/*", ""):
            try:
                weight = float(parameters.get("q", 1))
            except ValueError:
                weight = 0
            api_version = f"{parameters.get('g', '')}/{parameters.get('v', '')}"
            offer = Offer(YAML if media_type == YAML else JSON, parameters.get("as", ""), api_version)
            weighted.append((-weight, media_type.count("*"), len(weighted), offer))
    return tuple(each[-1] for each in sorted(weighted))


def negotiate(request: Request, kinds: Collection[str], api_versions: Collection[str]) -> Offer:
    for offer in _offers(request.headers.accept):
        if not offer.kind or (offer.kind in kinds and offer.api_version in api_versions):
            return offer
    raise not_acceptable(f"only the following media types are accepted: {JSON}, {YAML}")


def not_acceptable(message: str) -> ApiError:
    return ApiError(message, code=406, reason="NotAcceptable")


def is_for_people(request: Request, offer: Offer) -> bool:
    """Whether the answer is to be laid out anew, as YAML or with indents."""
    if offer.media_type == YAML:
        return True
    return is_true(request, "pretty") if "pretty" in request.query else request.headers.is_from_person


def respond(request: Request, offer: Offer, json: bytes, code: int = 200) -> Response:
    if not is_for_people(request, offer):
        return Response(code, json + b"\n")
    if offer.media_type == YAML:
        from kubeling._schema.yaml import write_document

        return Response(code, write_document(msgspec.json.decode(json)).encode(), YAML)
    return Response(code, msgspec.json.format(json) + b"\n")
