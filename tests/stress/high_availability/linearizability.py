"""Whether what concurrent clients saw of one object could have come from one copy, one operation at a time.

An object is a register: absent (None), or a value that no other write uses. A history is linearizable if each
object's part is. The search is Wing and Gong's, and remembers the positions that it has tried.
"""

import math
from typing import NamedTuple

DONE, MISSING, EXISTS, CONFLICT, UNKNOWN = "done", "missing", "exists", "conflict", "unknown"


class Operation(NamedTuple):
    """One request. If its outcome is unknown, it may take effect at any time after it began, or never."""

    verb: str
    began: float
    ended: float
    outcome: str
    # The value that was written or read.
    value: str | None = None
    # For a swap, the value whose version it named.
    expected: str | None = None


def step(operation, state):
    """The outcome that one copy in this state would give, and its next state."""
    verb, value = operation.verb, operation.value
    if verb == "create":
        return (EXISTS, state) if state else (DONE, value)
    if not state:
        return MISSING, None
    if verb == "read":
        return (DONE if value == state else None), state
    if verb == "swap" and operation.expected != state:
        return CONFLICT, state
    return DONE, None if verb == "delete" else value


def is_linearizable(operations):
    known = sorted(
        (operation for operation in operations if operation.outcome != UNKNOWN), key=lambda operation: operation.began
    )
    doubtful = [operation for operation in operations if operation.outcome == UNKNOWN]
    # A position is the operations that are still to be placed, and the register's state.
    start = tuple(range(len(known))), frozenset(range(len(doubtful))), None
    stack, tried = [start], {start}
    while stack:
        left, spare, state = stack.pop()
        if not left:
            return True
        # The next operation must have begun before any of those that are left had ended.
        horizon, moves = math.inf, []
        for at, index in enumerate(left):
            if known[index].began > horizon:
                break
            horizon = min(horizon, known[index].ended)
            outcome, after = step(known[index], state)
            if outcome == known[index].outcome:
                moves.append((left[:at] + left[at + 1 :], spare, after))
        for index in spare:
            if doubtful[index].began <= horizon and (after := step(doubtful[index], state)[1]) != state:
                moves.append((left, spare - {index}, after))
        stack += reversed([move for move in moves if move not in tried])
        tried.update(moves)
    return False
