"""The one logger that all of Kubeling writes to."""

import logging
import time
from collections.abc import Hashable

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
