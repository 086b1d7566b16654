"""The seats of a limited priority level, and the requests that wait for one (`fairqueuing.QueueSet`)."""

from __future__ import annotations

import asyncio
from collections import deque

from kubeling._apimachinery.objects import Obj

# A FlowSchema's name, and the user or the namespace that it tells requests apart by.
Flow = tuple[str, str]
# It becomes true when its request has been given a seat, and false when the request has left the queue without one.
Turn = asyncio.Future[bool]


class PriorityLevel:
    """A number of seats, each for one request, and a queue for each flow.

    A free seat goes to the waiting flow that holds the fewest, and among equals to each in turn. Kubernetes hashes
    flows onto a fixed number of queues instead. Its settings give the same bounds here, for one flow and for all.
    """

    def __init__(self) -> None:
        self._seats = self._seats_in_use = self._waiting = self._max_waiting = self._max_waiting_in_flow = 0
        self._held: dict[Flow, int] = {}
        # The seats released since a turn of the loop was last seen to end, and those that are kept until one does.
        self._released = 0
        self._kept: list[Flow] = []
        self._queues: dict[Flow, deque[Turn]] = {}

    @property
    def has_waiting(self) -> bool:
        return self._waiting > 0

    def configure(self, seats: int, queuing: Obj | None) -> None:
        """Without `queuing`, a request that finds no seat is refused. Those that already wait keep their places."""
        # With no seats, a level that refuses still serves one request at a time, and one that queues serves none.
        self._seats = seats if queuing else max(seats, 1)
        self._max_waiting = queuing["queues"] * queuing["queueLengthLimit"] if queuing else 0
        self._max_waiting_in_flow = queuing["handSize"] * queuing["queueLengthLimit"] if queuing else 0
        self._dispatch()

    def take_seat(self, flow: Flow) -> bool:
        if self._seats_in_use >= self._seats:
            return False
        self._seats_in_use += 1
        self._held[flow] = self._held.get(flow, 0) + 1
        return True

    def release_seat(self, flow: Flow) -> None:
        """Once each seat has been used, a seat is kept for the rest of the loop's turn.

        Most requests never wait, and so would never overlap. This bounds the work that a level does in one turn,
        however many connections its clients have. Keeping every seat would add 3% to a GET.
        """
        self._released += 1
        if self._released <= self._seats:
            self._free(flow)
            return
        if not self._kept:
            asyncio.get_running_loop().call_soon(self._end_turn)
        self._kept.append(flow)

    def enqueue(self, flow: Flow) -> Turn | None:
        """None if there is no room. In a level that is full, the longest queue gives up its last place."""
        length = len(self._queues.get(flow, ()))
        if length >= self._max_waiting_in_flow:
            return None
        if self._waiting >= self._max_waiting:
            longest, queue = max(self._queues.items(), key=lambda item: len(item[1]))
            if len(queue) <= length + 1:
                return None
            self.leave(longest, queue[-1])
        turn: Turn = asyncio.get_running_loop().create_future()
        self._queues.setdefault(flow, deque()).append(turn)
        self._waiting += 1
        return turn

    def leave(self, flow: Flow, turn: Turn) -> None:
        """Does nothing for a request that no longer waits."""
        if not turn.done():
            self._queues[flow].remove(turn)
            self._waiting -= 1
            if not self._queues[flow]:
                del self._queues[flow]
            turn.set_result(False)

    def _end_turn(self) -> None:
        self._released = 0
        while self._kept:
            self._free(self._kept.pop())

    def _free(self, flow: Flow) -> None:
        self._seats_in_use -= 1
        if (held := self._held.pop(flow)) > 1:
            self._held[flow] = held - 1
        if self._queues:
            self._dispatch()

    def _dispatch(self) -> None:
        while self._queues and self._seats_in_use < self._seats:
            flow = min(self._queues, key=lambda flow: self._held.get(flow, 0))
            queue = self._queues.pop(flow)
            queue.popleft().set_result(self.take_seat(flow))
            self._waiting -= 1
            if queue:
                self._queues[flow] = queue
