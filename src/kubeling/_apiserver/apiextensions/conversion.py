"""Moves the objects of a custom kind between its versions, by relabelling them or through its webhook."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.field_errors import Path
from kubeling._apimachinery.objects import Obj, dig, same, with_metadata
from kubeling._apimachinery.text import quote, show, summarize
from kubeling._apis.validation.metadata import annotation_map, label_map
from kubeling._apiserver.apiextensions.codec import CustomCodec
from kubeling._apiserver.webhook_client import WebhookError, is_ignored, post_review
from kubeling._storage.records import Record
from kubeling._util.randomness import Randomness

_TIMEOUT_SECONDS = 30


class _Views(NamedTuple):
    """A record by apiVersion, as one state of its definition shows it. None stands for the record itself."""

    converter: Converter
    records: dict[str, Record | None]


class Converter:
    def __init__(self, definition: Obj, services: Mapping[str, str], random: Randomness) -> None:
        spec, self._kind = definition["spec"], definition["status"]["acceptedNames"]["kind"]
        self._services, self._random = services, random
        versions = {f"{spec['group']}/{each['name']}": each for each in spec["versions"]}
        self.codecs = {
            name: CustomCodec(name, self._kind, each["schema"]["openAPIV3Schema"]) for name, each in versions.items()
        }
        self._storage = next(name for name, each in versions.items() if each["storage"])
        webhook = dig(spec, "conversion", "webhook")
        self._webhook: Obj | None = None if not webhook or is_ignored(webhook["clientConfig"], services) else webhook

    @property
    def has_webhook(self) -> bool:
        return self._webhook is not None

    async def to_stored(self, obj: Obj) -> Obj:
        return (await self.converted([obj], self._storage))[0]

    async def from_stored(self, records: Sequence[Record], api_version: str) -> list[Record]:
        views = [self._views(each) for each in records]
        if missing := [(each, seen) for each, seen in zip(records, views, strict=True) if api_version not in seen]:
            objects = await self.converted([self._defaulted(each.object) for each, _ in missing], api_version)
            for (record, seen), obj in zip(missing, objects, strict=True):
                seen[api_version] = None if same(obj, record.object) else Record(obj, record.revision)
        return [seen[api_version] or each for each, seen in zip(records, views, strict=True)]

    def _views(self, record: Record) -> dict[str, Record | None]:
        if record.derived is None or record.derived.converter is not self:
            record.derived = _Views(self, {})
        views: _Views = record.derived
        return views.records

    def _defaulted(self, stored: Obj) -> Obj:
        codec = self.codecs.get(stored["apiVersion"])
        if codec is None:
            raise ApiError(f"request to convert CR from an invalid group/version: {stored['apiVersion']}")
        try:
            return codec.decode(stored, {"metadata": stored["metadata"]}).object
        except ValueError:
            # A field has become an embedded resource since this was stored. It must stay readable, to be put right.
            return stored

    async def converted(self, objects: list[Obj], api_version: str) -> list[Obj]:
        others = [each for each in objects if each["apiVersion"] != api_version]
        if not others:
            return objects
        try:
            if self._webhook:
                others = await self._ask(self._webhook, others, api_version)
            converted = iter([self.codecs[api_version].pruned({**each, "apiVersion": api_version}) for each in others])
        except (WebhookError, ValueError) as error:
            subject = f"{others[0]['apiVersion']}, Kind={self._kind}"
            raise ApiError(f"conversion{' webhook' * bool(self._webhook)} for {subject} failed: {error}") from None
        return [each if each["apiVersion"] == api_version else next(converted) for each in objects]

    async def _ask(self, webhook: Obj, objects: list[Obj], api_version: str) -> list[Obj]:
        version = next(each for each in webhook["conversionReviewVersions"] if each in ("v1", "v1beta1"))
        typed, uid = {"kind": "ConversionReview", "apiVersion": f"apiextensions.k8s.io/{version}"}, self._random.uid()
        review = {**typed, "request": {"uid": uid, "desiredAPIVersion": api_version, "objects": objects}}
        answer = await post_review(webhook["clientConfig"], review, self._services, _TIMEOUT_SECONDS)
        response = answer.get("response")
        if version == "v1" and any(answer.get(key) != value for key, value in typed.items()):
            found = f"{answer.get('apiVersion', '')}, Kind={answer.get('kind', '')}"
            raise ValueError(f"expected webhook response of {typed['apiVersion']}, Kind=ConversionReview, got {found}")
        if type(response) is not dict:
            raise ValueError("no response provided")
        if version == "v1" and response.get("uid") != uid:
            raise ValueError(f"expected response.uid={quote(uid)}, got {show(response.get('uid', ''))}")
        if (status := dig(response, "result", "status", default="")) != "Success":
            raise ValueError(
                dig(response, "result", "message") or f"response.result.status was '{status}', not 'Success'"
            )
        results = response["convertedObjects"] if type(response.get("convertedObjects")) is list else []
        if len(results) != len(objects):
            raise ValueError(f"returned {len(results)} objects, expected {len(objects)}")
        return [_accepted(original, result, api_version) for original, result in zip(objects, results, strict=True)]


def _accepted(original: Obj, converted: Any, api_version: str) -> Obj:
    """Of the metadata, a webhook may change only labels and annotations."""
    if (found := dig(converted, "apiVersion", default="")) != api_version:
        raise ValueError(f"returned invalid object: invalid groupVersion (expected {api_version}, received {found})")
    for path in (("kind",), ("metadata", "name"), ("metadata", "namespace"), ("metadata", "uid")):
        before, after = (dig(each, *path, default="") for each in (original, converted))
        if before != after:
            raise ValueError(f"returned invalid object: must have the same {path[-1]}: {before} != {after}")
    maps = {key: dig(converted, "metadata", key, default={}) for key in ("labels", "annotations")}
    for (key, entries), check in zip(maps.items(), (label_map, annotation_map), strict=True):
        if type(entries) is not dict or any(type(each) is not str for each in entries.values()):
            raise ValueError(f"returned invalid metadata: metadata.{key} must be a map of strings")
        if errors := list(check(entries, Path("metadata") / key)):
            raise ValueError(f"returned invalid metadata: {summarize(map(str, errors))}")
    changed = with_metadata(original, **{key: entries or None for key, entries in maps.items()})
    return {**converted, "metadata": changed["metadata"]}
