"""What the controller remembers of one autoscaler between syncs."""

from __future__ import annotations

from datetime import datetime, timedelta

SYNC_PERIOD = timedelta(seconds=15)


class AutoscalerHistory:
    """The recent recommendations and changes of scale of one autoscaler."""

    def __init__(self, uid: str, now: datetime) -> None:
        self.uid = uid
        # When the present sync was due. Times count from that, so that a late sync cannot stretch a period.
        self.now = now
        # When each count was last recommended, and what the latest sync recommended, if anything.
        self._recommended: dict[int, datetime] = {}
        self._latest: int | None = None
        self._changes: list[tuple[datetime, int]] = []
        # How far back the windows and the policies look.
        self._memory_seconds = 0

    def begin_sync(self, now: datetime) -> bool:
        """Moves on to the last sync that is due, if there is one. Any before it would have found nothing new."""
        periods = (now - self.now) // SYNC_PERIOD
        if periods:
            self.now += periods * SYNC_PERIOD
            if self._latest is not None:
                self._recommended[self._latest] = self.now - SYNC_PERIOD
            self._latest = None
        return periods > 0

    def found_at(self, replicas: int) -> None:
        """The size at which a target is first found counts as recommended, so that it does not shrink at once."""
        if not self._recommended:
            self._recommended[replicas] = self.now

    def recommend(self, replicas: int, memory_seconds: int) -> None:
        """Notes the present sync's recommendation, and drops those that no window reaches."""
        self._recommended[replicas], self._latest, self._memory_seconds = self.now, replicas, memory_seconds
        self._recommended = {count: self._recommended[count] for count in self.recommendations(memory_seconds)}

    def scaled_by(self, change: int, period_seconds: int) -> None:
        """Notes a change in the place of one in the same direction that is older than that direction's policies.

        Kubernetes does the same, so a longer policy of the other direction sees only some of the earlier changes.
        """
        for index, (time, earlier) in reversed([*enumerate(self._changes)]):
            if earlier * change > 0 and not self._is_within(time, period_seconds):
                self._changes[index] = self.now, change
                return
        self._changes.append((self.now, change))

    def recommendations(self, window_seconds: int) -> list[int]:
        """Those within the window, which always has that of the present sync."""
        recent = self._recommended.items()
        return [count for count, time in recent if count == self._latest or self._is_within(time, window_seconds)]

    def change_within(self, seconds: int) -> int:
        return sum(change for time, change in self._changes if self._is_within(time, seconds))

    @property
    def is_steady(self) -> bool:
        """Whether nothing is remembered whose expiry could change the outcome of the present sync."""
        has_changed = any(self._is_within(time, self._memory_seconds) for time, _ in self._changes)
        return self._latest is None or (len(self._recommended) == 1 and not has_changed)

    def _is_within(self, time: datetime, seconds: int) -> bool:
        return (self.now - time).total_seconds() < seconds
