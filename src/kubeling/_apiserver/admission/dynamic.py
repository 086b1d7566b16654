"""What webhooks and policies share: which writes they see, and the AdmissionRequest that shows them one."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.errors import ApiError, internal_error, not_found
from kubeling._apimachinery.objects import Obj, labels_of, without_empty
from kubeling._apimachinery.resources import NAMESPACES, Ref, Resource
from kubeling._apimachinery.selectors import Selector
from kubeling._apiserver.admission.chain import CONNECT, AdmissionAttributes
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._storage.records import Record


class Matcher:
    """The rules and selectors of one webhook, policy or binding (`matching.Matcher`)."""

    def __init__(self, lister: StoreLister, resources: ServedResources, spec: Obj, rules: Sequence[Obj] | None) -> None:
        """`spec` is a webhook, or a policy's or binding's MatchResources. None for `rules` means any write."""
        self._resources, self._lister = resources, lister
        self._rules, self._exceptions = rules, spec.get("excludeResourceRules", ())
        self._is_exact = spec.get("matchPolicy") == "Exact"
        self._namespaces = Selector.of(spec.get("namespaceSelector", {}))
        self._objects = Selector.of(spec.get("objectSelector", {}))

    def match(self, attrs: AdmissionAttributes) -> ServedResource | None:
        """The version in which the write is to be shown, if at all. Raises `NotFoundError` for a missing namespace."""
        served = attrs.ctx.served if self._rules is None else self._version_named(self._rules, attrs)
        if not served or self._version_named(self._exceptions, attrs):
            return None
        return served if self._selects_object(attrs) and self._selects_namespace(attrs) else None

    def _version_named(self, rules: Sequence[Obj], attrs: AdmissionAttributes) -> ServedResource | None:
        own, subresource = attrs.ctx.served, attrs.ctx.subresource
        rules = [rule for rule in rules if _fits_but_for_version(rule, attrs)]
        if any(_names_version(rule, own.resource) for rule in rules):
            return own
        if self._is_exact or not rules:
            return None
        versions = [
            served
            for served in self._resources
            if served.collection == own.collection and (not subresource or subresource in served.subresources)
        ]
        return next((served for rule in rules for served in versions if _names_version(rule, served.resource)), None)

    def _selects_object(self, attrs: AdmissionAttributes) -> bool:
        states = (state for state in (attrs.object, attrs.old) if state and "metadata" in state)
        return not self._objects or any(self._objects.matches(labels_of(state)) for state in states)

    def _selects_namespace(self, attrs: AdmissionAttributes) -> bool:
        if not self._namespaces:
            return True
        ctx = attrs.ctx
        if ctx.served.resource == NAMESPACES:
            namespace = attrs.object if attrs.object and not ctx.subresource else attrs.old
        elif ctx.namespace:
            namespace = self._lister.get(Ref(NAMESPACES, "", ctx.namespace))
        else:
            return True
        if namespace is None:
            raise not_found(NAMESPACES, ctx.namespace)
        return self._namespaces.matches(labels_of(namespace))


def _fits_but_for_version(rule: Obj, attrs: AdmissionAttributes) -> bool:
    resource, subresource = attrs.ctx.served.resource, attrs.ctx.subresource
    named = (name.partition("/") for name in rule["resources"])
    return (
        any(plural in ("*", resource.plural) and part in ("*", subresource) for plural, _, part in named)
        and _covers(rule["operations"], attrs.operation)
        and rule["scope"] in ("*", "Namespaced" if resource.namespaced else "Cluster")
        and ("resourceNames" not in rule or attrs.requested_name in rule["resourceNames"])
    )


def _names_version(rule: Obj, resource: Resource) -> bool:
    return _covers(rule["apiGroups"], resource.group) and _covers(rule["apiVersions"], resource.version)


def _covers(listed: Sequence[str], value: str) -> bool:
    return value in listed or "*" in listed


async def request_for(attrs: AdmissionAttributes, served: ServedResource) -> Obj:
    """Without its `uid`. Raises `ApiError` if the objects cannot be converted."""
    ctx = attrs.ctx
    obj, old = [await converted(state, ctx.served, served, ctx.subresource) for state in (attrs.object, attrs.old)]
    return {
        "kind": served.kind_of(ctx.subresource),
        "resource": _resource(served),
        **without_empty(subResource=ctx.subresource),
        "requestKind": ctx.served.kind_of(ctx.subresource),
        "requestResource": _resource(ctx.served),
        **without_empty(
            requestSubResource=ctx.subresource,
            name=attrs.requested_name,
            # A namespace counts as being inside itself.
            namespace=attrs.requested_name if served.resource == NAMESPACES else ctx.namespace,
        ),
        "operation": attrs.operation.value,
        "userInfo": ctx.user.as_user_info(),
        "object": obj,
        "oldObject": old,
        "dryRun": ctx.options.dry_run,
        "options": _options(attrs),
    }


async def converted(obj: Obj | None, source: ServedResource, target: ServedResource, subresource: str) -> Obj | None:
    """What a subresource has of its own, such as a Scale, is the same in every version."""
    if not obj or source is target or source.kind_of(subresource) == target.kind_of(subresource):
        return obj or None
    try:
        return (await target.from_stored([Record(await source.to_stored(obj))]))[0].object
    except ApiError as error:
        raise internal_error(error.message) from None


def _resource(served: ServedResource) -> Obj:
    return {"group": served.resource.group, "version": served.resource.version, "resource": served.resource.plural}


def _options(attrs: AdmissionAttributes) -> Obj | None:
    if attrs.operation is CONNECT:
        return None
    options = attrs.ctx.options
    given = without_empty(
        dryRun=["All"] * options.dry_run, fieldManager=options.field_manager, fieldValidation=options.field_validation
    )
    typed = {"kind": f"{attrs.operation.title()}Options", "apiVersion": "meta.k8s.io/v1"}
    return {**(attrs.delete_options or {}), **given, **typed}
