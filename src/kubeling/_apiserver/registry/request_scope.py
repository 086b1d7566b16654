"""A resource, or one subresource of it, with what every request for it needs. Each part is worked out once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from kubeling._apimachinery.errors import not_implemented
from kubeling._apis.strategy import Subresource
from kubeling._apis.validation import metadata
from kubeling._apis.validation.fields import Validator, all_of
from kubeling._apiserver.registry.codec import Codec, plain_codec
from kubeling._schema.managedfields.manager import FieldManager

if TYPE_CHECKING:
    from kubeling._apiserver.registry.api_resource import ServedResource


class RequestScope:
    def __init__(self, served: ServedResource, subresource: str) -> None:
        self._served, self._subresource = served, subresource
        self._entry = served.subresources[subresource] if subresource else served.entry
        self.verbs = frozenset(self._entry["verbs"] if subresource else served.verbs)
        self.deprecation = served.deprecation()

    @cached_property
    def codec(self) -> Codec:
        """For the kind that is sent here, which for a subresource may be one of its own."""
        entry, resource = self._entry, self._served.resource
        if entry["kind"] == resource.kind:
            return self._served.codec
        api_version = f"{entry['group']}/{entry['version']}" if "group" in entry else resource.api_version
        return plain_codec(api_version, entry["kind"])

    @cached_property
    def part(self) -> Subresource | None:
        """Raises `ApiError` for a subresource that cannot be written."""
        if self._subresource and self._subresource not in self._served.parts:
            raise not_implemented(f"writes to {self._served.resource}/{self._subresource}")
        return self._served.parts.get(self._subresource)

    @cached_property
    def fixed_fields(self) -> Sequence[str]:
        """What an update here cannot change."""
        if self._subresource != "scale" and self.part:
            return self.part.fixed
        status = self._served.status
        return ("status",) if status and not status.settable_on_update else ()

    @cached_property
    def tracker(self) -> FieldManager:
        declared = ("status",) if self._subresource == "scale" else (self.part or self._served.strategy).unowned
        unowned = self.fixed_fields if declared is None else declared
        return FieldManager(self.codec.shape, self.codec.empty, self._subresource, unowned)

    @cached_property
    def metadata_rules(self) -> Sequence[Validator]:
        if self._served.strategy.standard_finalizers:
            return (*metadata.CONTENT_RULES, metadata.STANDARD_FINALIZERS_RULE)
        return metadata.CONTENT_RULES

    @cached_property
    def check_new_metadata(self) -> Validator:
        return all_of(*self.metadata_rules)

    @cached_property
    def check_new_object(self) -> Validator:
        return all_of(*self._served.strategy.validate, *self._served.strategy.validate_create)
