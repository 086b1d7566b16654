"""A call may be cancelled at any of its waits, as by Ctrl-C or a timeout."""

import asyncio
import gc
import time

import psutil
import uvloop

import kubeling
from tests.support.waiting import until


class CancelledAt:
    """A call that is cancelled just as one of its waits ends. The loop stalls at each, as on a busy machine."""

    def __init__(self, call, wait):
        self._call, self._waits_left = call, wait

    def __await__(self):
        return self

    def __next__(self):
        waited = self._call.send(None) if self._waits_left else self._call.throw(asyncio.CancelledError())
        self._waits_left -= 1
        asyncio.get_running_loop().call_soon(time.sleep, 0.03)
        return waited


def test_a_cancelled_call_logs_nothing_and_leaves_no_socket(cluster, caplog):
    def connected():
        return {found.laddr for found in psutil.Process().net_connections() if found.raddr}

    async def first_wait_that_it_lacks():
        for wait in range(1, 100):
            async with kubeling.connect_async(cluster.kubeconfig) as client:
                try:
                    await CancelledAt(client.get("namespace/default"), wait)
                except asyncio.CancelledError:
                    continue
            return wait
        raise AssertionError("the call never ended")

    gc.collect()
    caplog.clear()
    before = connected()
    assert uvloop.run(first_wait_that_it_lacks(), debug=False) > 4
    until(lambda: connected() <= before, 5)
    gc.collect()
    assert caplog.messages == []
