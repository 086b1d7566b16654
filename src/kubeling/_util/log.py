"""The one logger that all of Kubeling writes to."""

import logging
import time
from collections.abc import Hashable

from kubeling._apimachinery.shortage import shortage_in

log = logging.getLogger("kubeling")

_QUIET_SECONDS = 60


class ThrottledWarnings:
    """Warnings of trouble that lasts. Each cause is logged at most once a minute."""

    def __init__(self) -> None:
        self._quiet_until: dict[Hashable, float] = {}

    def warn(self, cause: Hashable, message: str, *arguments: object) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(cause, now):
            self._quiet_until[cause] = now + _QUIET_SECONDS
            log.warning(message, *arguments)


_shortages = ThrottledWarnings()


def report_shortage(error: BaseException | None) -> bool:
    """Returns whether the error is one. It fails whatever is tried meanwhile, so a traceback would tell nothing."""
    if cause := shortage_in(error):
        _shortages.warn(cause, "some work fails until the machine can provide for it: %s", cause)
    return bool(cause)


log.addFilter(lambda record: not (record.exc_info and report_shortage(record.exc_info[1])))
