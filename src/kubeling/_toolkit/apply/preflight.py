"""Checks a whole input before the first write, and finds all its problems at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from kubeling._apimachinery.errors import ApiError, KubelingError, NotFoundError
from kubeling._apimachinery.objects import dig, same
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, NAMESPACES, SERVICES, STATEFUL_SETS, Ref
from kubeling._toolkit.apply import early_validation, quotas
from kubeling._toolkit.apply.applier import Applier
from kubeling._toolkit.apply.earlier_changes import NEW_NAMESPACE, NEW_SCHEMA, EarlierChanges, PlannedChange, Position
from kubeling._toolkit.apply.prune_plan import identity
from kubeling._toolkit.apply.refusals import refusal
from kubeling._toolkit.apply.replacement import check_creation
from kubeling._toolkit.apply.resolve import Declared
from kubeling._toolkit.apply.rights import Rights
from kubeling._toolkit.apply.sender import Sent
from kubeling._toolkit.apply.service_addresses import ServiceChange, address_problems, is_allocated
from kubeling._toolkit.apply.set_checks import SetChecks
from kubeling._toolkit.delete.stored_data import scale_down_refusal
from kubeling._toolkit.errors import RefusedError, UsageError, reworded
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.ordering import in_phases
from kubeling._toolkit.rest_mapper import definition_of
from kubeling._toolkit.wait import conditions
from kubeling._util.concurrency import for_each

_NOT_SERVED = "its kind is not served yet"


async def problems(
    run: Applier, steps: Sequence[Sequence[Declared]], hooks: Mapping[Ref, RefusedError | None], awaited: Set[Ref]
) -> list[KubelingError]:
    """Why the run, which has read the live objects, would fail. What the dry runs have shown is left in it.

    `steps` has the objects of each of the run's steps. The `hooks` among them are deleted and created again,
    and each comes with the objection to that, if there is one. A Namespace that is only created counts as one.
    The run will wait for the `awaited`.
    """
    return await _Preflight(run, steps, hooks, awaited).check()


@dataclass
class _Preflight:
    """The checks of one run."""

    run: Applier
    steps: Sequence[Sequence[Declared]]
    hooks: Mapping[Ref, RefusedError | None]
    awaited: Set[Ref]
    # The server's refusals, which are still to be weighed, and the problems that are certain.
    refused: dict[Ref, ApiError] = field(default_factory=dict)
    problems: dict[Ref, KubelingError] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.op, self.rights = self.run.op, Rights(self.run.op)
        self.items: dict[Ref, Declared] = {}
        self.positions: dict[Ref, Position] = {}
        for step, items in enumerate(self.steps):
            for phase, alike in in_phases(items).items():
                for item in alike:
                    self.items[item.ref] = item
                    self.positions.setdefault(item.ref, Position(step, phase))

    async def check(self) -> list[KubelingError]:
        run, of_set = self.run, []
        run.sender = replace(run.sender, to_replace=await self._named_for_replacement())
        self.dry_run = run.sender.dry_run()
        self.refused |= {ref: error for ref, error in run.unreadable.items() if ref in self.items}
        await self._find_objections()
        if run.how.deletion.dry_run == "client":
            self.problems |= {ref: refusal(self.items[ref], error) for ref, error in self.refused.items()}
        else:
            await for_each([item for ref, item in self.items.items() if ref not in self.problems], self._try)
            declared = {ref: item.object for ref, item in self.items.items()}
            self.earlier = EarlierChanges(self.op, {change.ref: change for change in self._changes()}, declared)
            await self._check_addresses()
            await self._check_quotas()
            await for_each([item for ref, item in self.items.items() if ref not in self.problems], self._weigh)
            self._forget_what_may_change()
            await self._check_waits()
            if run.lock and not run.how.deletion.dry_run:
                of_set = await SetChecks(run, run.lock, self.rights, self.earlier).problems()
        return self._merged([*of_set, *(self.problems[ref] for ref in self.items if ref in self.problems)])

    async def _named_for_replacement(self) -> set[tuple[str, str, str]]:
        asked, named = self.run.how.replace, set()
        for target in [] if isinstance(asked, bool) else [asked] if isinstance(asked, str) else asked:
            kind, _, name = target.partition("/")
            kinds = {(resource.group, resource.kind) for resource in await self.op.mapper.named(kind)}
            refs = [ref for ref in self.items if (ref.resource.group, ref.resource.kind) in kinds and ref.name == name]
            if not refs:
                raise UsageError(f"{target} is to be replaced, but the input has no such object")
            named |= set(map(identity, refs))
        return named

    async def _find_objections(self) -> None:
        for ref, item in self.items.items():
            live = self.run.live.get(ref)
            if objection := self.hooks[ref] if ref in self.hooks else self.run.sender.objection(item, live):
                self.problems[ref] = objection
            elif (
                live
                and ref not in self.hooks
                and ref.resource == STATEFUL_SETS
                and not self.run.how.deletion.delete_data
            ):
                after = self.run.sender.unchecked(item, live).after
                if loss := await scale_down_refusal(self.op, ResourceObject(STATEFUL_SETS, live), after):
                    if self.run.how.deletion.dry_run:
                        self.op.report("warning", ref, f"a real run is refused: {loss}")
                    else:
                        self.problems[ref] = loss

    async def _try(self, item: Declared) -> None:
        if not item.served or item.ref in self.refused:
            return
        try:
            if item.ref in self.hooks:
                sent = await self._try_hook(item)
            else:
                sent = await self.dry_run.send(item, self.run.live.get(item.ref))
        except ApiError as error:
            self.refused[item.ref] = error
        except RefusedError as error:
            self.problems[item.ref] = refusal(item, error)
        else:
            self.run.checked[item.ref] = sent
            if item.ref not in self.hooks and (objection := self.dry_run.objection(item, sent.after)):
                self.problems[item.ref] = objection

    async def _try_hook(self, item: Declared) -> Sent:
        live = self.run.live.get(item.ref)
        await check_creation(self.op, item.ref, item.object, live, self.dry_run.options)
        if live and (denial := await self.rights.denial(item.ref, "delete")):
            raise denial
        return Sent("created", None, item.object)

    def _changes(self) -> Iterator[PlannedChange]:
        """One that is refused counts too, so that those which need it are not reported as well."""
        for ref, item in self.items.items():
            sent = self.run.checked.get(ref)
            is_definition = ref.resource == CUSTOM_RESOURCE_DEFINITIONS
            has_same_schema = sent and is_definition and same(dig(sent.before, "spec"), sent.after["spec"])
            position = self.positions[ref]
            # An earlier run may have applied a wave, and not have seen it become ready.
            is_awaited = (
                sent and sent.before and position.step < len(self.steps) - 1 and not conditions.ready(sent.before)
            )
            if is_awaited or not ((sent and sent.action == "unchanged") or has_same_schema):
                yield PlannedChange(ref, item.object, position, ref in self.run.live, ref in self.hooks)

    async def _check_addresses(self) -> None:
        checked = self.run.checked
        services = [
            ServiceChange(
                ref,
                self.positions[ref],
                item.object,
                self.run.live.get(ref),
                checked[ref].after if ref in checked else None,
            )
            for ref, item in self.items.items()
            if ref.resource == SERVICES and ref not in self.problems
        ]
        for ref, error in (await address_problems(self.op, services)).items():
            if ref in self.refused and not is_allocated(self.refused[ref]):
                continue
            if error:
                self.problems[ref] = refusal(self.items[ref], error)
            else:
                self._leave_to_write(self.items[ref], "another Service gives up its address first")

    async def _check_quotas(self) -> None:
        writes = [
            quotas.CheckedWrite(ref, sent.before, sent.after)
            for ref in self.earlier.changes
            if (sent := self.run.checked.get(ref)) and sent.is_checked and ref not in self.hooks
        ]
        for ref, error in (await quotas.quota_problems(self.op, writes, self.earlier.changes)).items():
            self.problems.setdefault(ref, refusal(self.items[ref], error))

    async def _check_waits(self) -> None:
        """A wait lists its objects, and watches those that are not ready. A hook is watched from its creation."""
        at_the_end = Position(len(self.steps))
        for ref, item in self.items.items():
            if ref in self.awaited and ref not in self.problems and not item.awaited:
                sent = self.run.checked[ref]
                if ref in self.hooks:
                    verbs = ["watch"]
                else:
                    verbs = ["list", "watch"] if sent.is_checked and not conditions.ready(sent.after) else ["list"]
                denial = await self.rights.denial(ref, *verbs)
                if denial and not await self.earlier.excuse(PlannedChange(ref, item.object, at_the_end, True), denial):
                    self.problems[ref] = refusal(item, reworded(denial, f"it cannot be waited for: {denial}"))

    async def _weigh(self, item: Declared) -> None:
        """Decides whether an object that the server did not take is a problem, or is left to the write."""
        if item.ref in self.run.checked:
            # The server has taken it, but by a schema that the run may replace.
            if self._precedes(definition_of(item.ref.resource), item.ref) and (
                error := await self._knowable(item, NEW_SCHEMA)
            ):
                self.problems[item.ref] = refusal(item, error)
            return
        subject, error = self.earlier.changes[item.ref], self.refused.get(item.ref)
        if excuse := await self.earlier.excuse(subject, error) if error else _NOT_SERVED:
            error = None if item.awaited else await self._knowable(item, excuse)
        if error:
            self.problems[item.ref] = refusal(item, error)
        else:
            self._leave_to_write(item, excuse)

    async def _knowable(self, item: Declared, excuse: str) -> ApiError | None:
        """What can be found against an object without a dry run of its own write."""
        ref, is_new = item.ref, item.ref not in self.run.live
        if excuse in (_NOT_SERVED, NEW_NAMESPACE):
            verbs = ("create",) if ref in self.hooks else ("patch", "create") if is_new else ("patch",)
            denial = await self.rights.denial(ref, *verbs)
            if denial and not await self.earlier.excuse(self.earlier.changes[ref], denial):
                return denial
        if any(self._precedes(other, ref) for other in self._mutators):
            return None
        if excuse in (_NOT_SERVED, NEW_SCHEMA) or self._precedes(definition_of(ref.resource), ref):
            definition = self.run.checked.get(definition_of(ref.resource))
            if not definition or not definition.is_checked:
                return None
            return await early_validation.error_against(self.op, definition.after, ref, item.object, is_new=is_new)
        if not is_new:
            return None
        namespace = self._stand_in if excuse == NEW_NAMESPACE else ref.namespace
        return await early_validation.error_in(self.op, namespace, ref, item.object)

    def _forget_what_may_change(self) -> None:
        """An object that is unchanged now may get a default from a new schema, or a change from a new webhook."""
        for ref, sent in self.run.checked.items():
            causes = (definition_of(ref.resource), *self._mutators) if sent.idle_body else ()
            if any(self._precedes(cause, ref) for cause in causes):
                self.run.checked[ref] = sent._replace(idle_body=None)

    def _precedes(self, changed: Ref, ref: Ref) -> bool:
        return changed in self.earlier.changes and self.positions[changed] <= self.positions[ref]

    @cached_property
    def _mutators(self) -> list[Ref]:
        return [ref for ref, change in self.earlier.changes.items() if change.mutates]

    @cached_property
    def _stand_in(self) -> str:
        """The namespace in which objects are validated whose own is yet to be made."""
        home = self.earlier.changes.get(Ref(NAMESPACES, "", self.op.namespace))
        return "default" if home and not home.exists else self.op.namespace

    def _leave_to_write(self, item: Declared, why: str) -> None:
        live = None if item.ref in self.hooks else self.run.live.get(item.ref)
        self.run.checked[item.ref] = self.run.sender.unchecked(item, live, f"not checked, as {why}")

    def _merged(self, problems: Sequence[KubelingError]) -> list[KubelingError]:
        """The problems, with one for each namespace that is missing, and not one for each of its objects."""
        merged: dict[str, list[KubelingError]] = {}
        for error in problems:
            merged.setdefault(_missing_namespace(error) or str(error), []).append(error)
        return [self._for_all(*alike) for alike in merged.values()]

    def _for_all(self, first: KubelingError, *others: KubelingError) -> KubelingError:
        if _missing_namespace(first) == self.op.namespace:
            return reworded(first, f'namespaces "{self.op.namespace}" not found: create it, or pass --create-namespace')
        return reworded(first, f"{first}, as for {len(others)} more") if others else first


def _missing_namespace(error: KubelingError) -> str:
    details = error.details if isinstance(error, NotFoundError) else None
    return str(dig(details, "name")) if dig(details, "kind") == NAMESPACES.plural else ""
