"""Applies manifests, and with `atomic` takes back a release that fails."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from kubeling._apimachinery.errors import KubelingError
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.run import ApplyRun
from kubeling._toolkit.apply.undo import take_back
from kubeling._toolkit.changes import Change
from kubeling._toolkit.errors import with_remark
from kubeling._toolkit.manifests.read import Manifest
from kubeling._toolkit.operation import OperationContext


async def apply(op: OperationContext, manifests: Sequence[Manifest], how: ApplyOptions) -> list[Change]:
    run = await ApplyRun.prepare(op, manifests, how)
    try:
        return await run.run()
    except KubelingError as failure:
        if not (how.atomic and run.is_unfinished):
            raise
        raise with_remark(failure, await take_back(run, "the release has failed")) from None
    except asyncio.CancelledError:
        if how.atomic and run.is_unfinished:
            op.progress(Change(action="warning", note=await take_back(run, "the release was interrupted")))
        raise
