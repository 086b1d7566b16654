"""Creates a run's namespace on request. It joins no set, so nothing prunes, rolls back or deletes it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from kubeling._apimachinery.api import WriteOptions
from kubeling._apimachinery.errors import AlreadyExistsError, ForbiddenError
from kubeling._apimachinery.resources import NAMESPACES, Ref
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.resolve import Declared
from kubeling._toolkit.changes import Change
from kubeling._toolkit.operation import OperationContext


async def missing_namespace(op: OperationContext, declared: Sequence[Declared], parent: Ref | None) -> Declared | None:
    """The run's namespace, if the run needs it, does not declare it, and does not find it."""
    home = Ref(NAMESPACES, "", op.namespace)
    refs = [*(item.ref for item in declared), *([parent] if parent else [])]
    if home in refs or all(ref.namespace != home.name for ref in refs):
        return None
    # A deployer who is confined to a namespace may not be allowed to read it.
    with contextlib.suppress(ForbiddenError):
        if not await op.find(home):
            return Declared(home, NAMESPACES.typed(metadata={"name": home.name}), "--create-namespace", NAMESPACES)
    return None


async def create_namespace(op: OperationContext, item: Declared, how: ApplyOptions) -> Change | None:
    """None if somebody else has created it meanwhile."""
    after = item.object
    try:
        if not how.deletion.dry_run:
            after = await op.api.create(NAMESPACES, item.object, options=WriteOptions(field_manager=how.field_manager))
    except AlreadyExistsError:
        return None
    return op.report("created", item.ref, after=after)
