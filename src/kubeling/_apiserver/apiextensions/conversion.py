"""Decodes the objects of a custom kind, and converts them between its versions by relabelling or by webhook."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.field_errors import Path
from kubeling._apimachinery.objects import Obj, dig, same, with_metadata
from kubeling._apimachinery.text import quote, show, summarize
from kubeling._apis.validation.metadata import annotation_map, label_map
from kubeling._apiserver.registry.codec import Codec
from kubeling._apiserver.webhook_client import WebhookClient, WebhookError
from kubeling._schema.compiled import compile_schema
from kubeling._schema.serializer.decoding import Decoded
from kubeling._schema.structural.prune_default import Coercer
from kubeling._schema.structural.schema import complete_schema
from kubeling._storage.records import Record
from kubeling._util.randomness import Randomness

_TIMEOUT_SECONDS = 30


class CustomCodec(Codec):
    """The decoder of one version of a custom kind, which prunes and defaults by its structural schema."""

    requires_type = True

    def __init__(self, api_version: str, kind: str, schema: Obj) -> None:
        super().__init__(api_version, kind, compile_schema(complete_schema(schema)))
        self._coercer = Coercer(schema, is_resource=True)
        self._pruner = Coercer(schema, is_resource=True, defaults=False)

    def decode(self, value: Any, stored: Obj | None = None) -> Decoded:
        return self._coercer.coerce({**self.empty, **value}, stored)

    def decode_applied(self, merged: Obj, stored: Obj | None) -> Decoded:
        # An apply that changes nothing does not add this version's defaults.
        if stored and same(merged, with_metadata(stored, managedFields=None)):
            return Decoded(merged, [])
        try:
            decoded = self.decode(merged, stored).object
        except ValueError:
            # An apply drops what is malformed in the metadata, such as an empty `creationTimestamp`.
            metadata = {key: item for key, item in merged["metadata"].items() if self._is_metadata(key, item)}
            decoded = self.decode({**merged, "metadata": metadata}, stored).object
        return Decoded(_with_dropped(decoded, {**merged, "metadata": decoded["metadata"]}), [])

    def _is_metadata(self, key: str, value: Any) -> bool:
        try:
            self._pruner.coerce({"metadata": {key: value}})
        except ValueError:
            return False
        return True

    def pruned(self, obj: Obj) -> Obj:
        """Prunes an object that comes from another version, which gets none of this version's defaults."""
        return self._pruner.coerce(obj).object

    @cached_property
    def empty(self) -> Obj:
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": {}}


def _with_dropped(decoded: Any, sent: Any) -> Any:
    """An apply keeps what any other write drops at once.

    Validation then refuses a null that the schema does not allow. Fields under a bare `type: object` are pruned when
    the object is read, so that applying them again counts as a change.
    """
    if decoded is sent or type(decoded) is not type(sent) or type(sent) not in (dict, list):
        return decoded
    if type(sent) is list:
        restored: Any = [*map(_with_dropped, decoded, sent)] if len(decoded) == len(sent) else decoded
    else:
        restored = {key: item for key, item in sent.items() if key not in decoded}
        restored |= {key: _with_dropped(item, sent.get(key)) for key, item in decoded.items()}
    return decoded if restored == decoded else restored


class Converter:
    """The codecs of a custom kind's versions, and the conversion between them (`CRConverter`)."""

    def __init__(self, definition: Obj, client: WebhookClient, random: Randomness) -> None:
        spec, self._kind = definition["spec"], definition["status"]["acceptedNames"]["kind"]
        self._client, self._random = client, random
        versions = {f"{spec['group']}/{version['name']}": version for version in spec["versions"]}
        self.codecs = {
            name: CustomCodec(name, self._kind, version["schema"]["openAPIV3Schema"])
            for name, version in versions.items()
        }
        self._storage = next(name for name, version in versions.items() if version["storage"])
        webhook = dig(spec, "conversion", "webhook")
        self._webhook: Obj | None = webhook if webhook and client.converts(webhook["clientConfig"]) else None
        # Without a webhook, a field has the same name in every version.
        self.renaming_versions = {name: codec.schema for name, codec in self.codecs.items() if self._webhook}
        if not webhook:
            for codec in self.codecs.values():
                codec.other_versions = {name: other.schema for name, other in self.codecs.items() if other is not codec}
        # Each stored record as each version shows it, for as long as the record lives. None means unchanged.
        self._views = {name: WeakKeyDictionary[Record, Record | None]() for name in versions}

    async def to_stored(self, obj: Obj) -> Obj:
        return (await self.converted([obj], self._storage))[0]

    async def from_stored(self, records: Sequence[Record], api_version: str) -> list[Record]:
        views = self._views[api_version]
        if missing := [record for record in records if record not in views]:
            objects = await self.converted([self._defaulted(record.object) for record in missing], api_version)
            for record, obj in zip(missing, objects, strict=True):
                views[record] = None if same(obj, record.object) else Record(obj, record.revision)
        return [views[record] or record for record in records]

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
        others = [obj for obj in objects if obj["apiVersion"] != api_version]
        if not others:
            return objects
        try:
            if self._webhook:
                others = await self._ask(self._webhook, others, api_version)
            converted = iter([self.codecs[api_version].pruned({**obj, "apiVersion": api_version}) for obj in others])
        except (WebhookError, ValueError) as error:
            subject = f"{others[0]['apiVersion']}, Kind={self._kind}"
            raise ApiError(f"conversion{' webhook' * bool(self._webhook)} for {subject} failed: {error}") from None
        return [obj if obj["apiVersion"] == api_version else next(converted) for obj in objects]

    async def _ask(self, webhook: Obj, objects: list[Obj], api_version: str) -> list[Obj]:
        version = next(name for name in webhook["conversionReviewVersions"] if name in ("v1", "v1beta1"))
        typed, uid = {"kind": "ConversionReview", "apiVersion": f"apiextensions.k8s.io/{version}"}, self._random.uid()
        review = {**typed, "request": {"uid": uid, "desiredAPIVersion": api_version, "objects": objects}}
        answer = await self._client.post(webhook["clientConfig"], review, _TIMEOUT_SECONDS)
        response = answer.get("response")
        if version == "v1" and any(answer.get(key) != value for key, value in typed.items()):
            actual = f"{answer.get('apiVersion', '')}, Kind={answer.get('kind', '')}"
            raise ValueError(f"expected webhook response of {typed['apiVersion']}, Kind=ConversionReview, got {actual}")
        if type(response) is not dict:
            raise ValueError("no response provided")
        if version == "v1" and response.get("uid") != uid:
            raise ValueError(f"expected response.uid={quote(uid)}, got {show(response.get('uid', ''))}")
        if (status := dig(response, "result", "status", default="")) != "Success":
            message = dig(response, "result", "message")
            raise ValueError(message or f"response.result.status was '{status}', not 'Success'")
        results = response["convertedObjects"] if type(response.get("convertedObjects")) is list else []
        if len(results) != len(objects):
            raise ValueError(f"returned {len(results)} objects, expected {len(objects)}")
        return [_accepted(original, result, api_version) for original, result in zip(objects, results, strict=True)]


def _accepted(original: Obj, converted: Any, api_version: str) -> Obj:
    """Of the metadata, a webhook may change only labels and annotations."""
    if (actual := dig(converted, "apiVersion", default="")) != api_version:
        raise ValueError(f"returned invalid object: invalid groupVersion (expected {api_version}, received {actual})")
    for path in (("kind",), ("metadata", "name"), ("metadata", "namespace"), ("metadata", "uid")):
        before, after = (dig(obj, *path, default="") for obj in (original, converted))
        if before != after:
            raise ValueError(f"returned invalid object: must have the same {path[-1]}: {before} != {after}")
    maps = {key: dig(converted, "metadata", key, default={}) for key in ("labels", "annotations")}
    for (key, entries), check in zip(maps.items(), (label_map, annotation_map), strict=True):
        if type(entries) is not dict or any(type(text) is not str for text in entries.values()):
            raise ValueError(f"returned invalid metadata: metadata.{key} must be a map of strings")
        if errors := list(check(entries, Path("metadata") / key)):
            raise ValueError(f"returned invalid metadata: {summarize(map(str, errors))}")
    changed = with_metadata(original, **{key: entries or None for key, entries in maps.items()})
    return {**converted, "metadata": changed["metadata"]}
