"""Every built-in resource and subresource is routed to a storage that knows it."""

from kubeling._apimachinery.identity import ADMIN
from kubeling._apiserver.registry.create_update import GenericStorage
from kubeling._apiserver.registry.request import RequestInfo
from tests.apiserver.test_template_cache import new_registry
from tests.storage.stores import in_loop


@in_loop
async def test_the_generic_storage_gets_only_stored_kinds_and_declared_subresources():
    generic = []
    async with new_registry() as registry:
        for served in registry.resources:
            group, version, plural, _, namespaced = served.resource
            for subresource, scope in served.scopes.items():
                verb = next(verb for verb in ("get", "update", "create") if verb in scope.verbs)
                name = "a" if subresource or verb == "get" else ""
                info = RequestInfo(verb, group, version, plural, "default" * namespaced, name, subresource)
                if type(registry.storage_for(registry.route(ADMIN, "test", info))) is GenericStorage:
                    generic.append((info, scope))
    assert len(generic) > 80
    assert [
        info
        for info, scope in generic
        if info.verb == "create" or (info.subresource and not scope.subresource_strategy)
    ] == []
