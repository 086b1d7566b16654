"""How long a Job waits before it replaces a pod that failed."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, uid_of
from kubeling._controllers.job.utils import finished_at
from kubeling._util.flowcontrol import Backoff

_BACKOFF = Backoff(timedelta(seconds=10), timedelta(minutes=10))
# So many failures in a row reach the longest delay.
_MOST_FAILURES = 7


def retry_time(failures: int, last_failure: datetime) -> datetime:
    return last_failure + _BACKOFF.delay(failures)


class BackoffRecord(Struct, frozen=True):
    """A Job's failures since its last success. It has to be remembered, because a pod that was deleted soon goes."""

    job_uid: str
    # Each pod's UID and its end, in order of time.
    failures: tuple[tuple[str, datetime], ...] = ()

    def after(self, succeeded: Sequence[Obj], failed: Sequence[Obj]) -> BackoffRecord:
        """It does no harm to be told of a pod twice."""
        ends = {uid_of(pod): finished_at(pod) for pod in failed}
        if succeeded:
            last_success = max(map(finished_at, succeeded))
            ends = {uid: end for uid, end in ends.items() if end > last_success}
        else:
            ends.update(self.failures)
        return BackoffRecord(self.job_uid, tuple(sorted(ends.items(), key=lambda each: each[1])[-_MOST_FAILURES:]))

    @property
    def retry_at(self) -> datetime | None:
        return retry_time(len(self.failures), self.failures[-1][1]) if self.failures else None
