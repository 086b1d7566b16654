"""A peer that has answered is not blamed for the time in which our own loop stood still."""

import asyncio
import socket
import time

import pytest

from kubeling._util.peer_timeout import peer_timeout


async def ask(answer, seconds, stall):
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=ours)
    with theirs:
        try:
            async with peer_timeout(seconds):
                asyncio.get_running_loop().call_soon(time.sleep, stall)
                theirs.sendall(answer)
                await asyncio.sleep(0)
                await asyncio.sleep(0)
                await asyncio.sleep(0)
                return await reader.readline()
        finally:
            writer.close()


@pytest.mark.parametrize("seconds", [0.05, None])
def test_an_answer_counts_after_a_stall_longer_than_the_timeout(seconds):
    assert asyncio.run(ask(b"ok\n", seconds, stall=0.1)) == b"ok\n"


def test_a_silent_peer_times_out():
    with pytest.raises(TimeoutError):
        asyncio.run(ask(b"", 0.05, stall=0))
