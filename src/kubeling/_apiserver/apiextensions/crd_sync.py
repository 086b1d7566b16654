"""Keeps the catalog in step with the stored CustomResourceDefinitions and APIServices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.objects import Obj, name_of, uid_of
from kubeling._apimachinery.resources import API_SERVICES, CUSTOM_RESOURCE_DEFINITIONS
from kubeling._helpers.apiservice import IGNORE, NO_PROXY

if TYPE_CHECKING:
    from kubeling._apiserver.registry.registry import Registry

_UNAVAILABLE = "the server is currently unable to handle the request"


def follow_definitions(registry: Registry) -> None:
    unavailable: dict[str, str] = {}

    def definition_changed(old: Obj | None, new: Obj | None) -> None:
        is_redefined = _what_is_served(old) != _what_is_served(new)
        was_terminating, is_terminating = (condition_is_true(each or {}, "Terminating") for each in (old, new))
        if not is_redefined and was_terminating == is_terminating:
            return
        from kubeling._apiserver.apiextensions.custom_resource import CustomKind

        name = name_of(new or old or {})
        registry.resources.define(name, CustomKind(registry, new).versions() if new and _what_is_served(new) else {})
        # A watch shows objects as the old definition had them. Its client resumes under the new one.
        if is_redefined and _what_is_served(old) and not registry.resources.is_builtin(name):
            registry.store.collection(name).end_watches()
            if new is None:
                registry.store.collection(name).forget_history(registry.store.revision)

    def api_service_changed(old: Obj | None, new: Obj | None) -> None:
        spec = (new or old or {})["spec"]
        api_version = f"{spec.get('group', '')}/{spec.get('version', '')}"
        unavailable.pop(api_version, None)
        if new and "service" in spec:
            service = f"{spec['service'].get('namespace')}/{spec['service'].get('name')}"
            if registry.services.get(service) != IGNORE:
                unavailable[api_version] = NO_PROXY if service in registry.services else _UNAVAILABLE
        registry.resources.set_unavailable(unavailable)

    registry.lister.follow(CUSTOM_RESOURCE_DEFINITIONS, definition_changed)
    registry.lister.follow(API_SERVICES, api_service_changed)


def _what_is_served(definition: Obj | None) -> tuple[Any, ...]:
    if definition is None or not condition_is_true(definition, "Established"):
        return ()
    return uid_of(definition), definition["metadata"]["generation"], definition["status"]["acceptedNames"]
