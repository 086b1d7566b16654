"""Carries an assertion that fails in a container's function over to the test, which runs in another thread."""

from __future__ import annotations

import sys
import threading


class FailedAssertions:
    """The first assertion that has failed in one cluster's functions and is not yet raised in its test."""

    def __init__(self) -> None:
        self._lock, self._test_thread = threading.Lock(), threading.current_thread()
        self._first: BaseException | None = None
        self._raised: BaseException | None = None

    def add(self, error: BaseException, container: str) -> None:
        """Any other error is only a crash of the container."""
        with self._lock:
            if self._first is None and error is not self._raised and _is_assertion(error):
                error.add_note(f"It failed in the function for the container {container}.")
                self._first = error

    def take(self) -> BaseException | None:
        with self._lock:
            error, self._first = self._first, None
        return error

    def raise_any(self) -> None:
        """Another thread may drop what it is given, so there the assertion also stays for the test."""
        __tracebackhide__ = True
        if error := self.take() if threading.current_thread() is self._test_thread else self._first:
            self._raised = error
            raise error

    def has_raised(self, error: BaseException) -> bool:
        return error is self._raised


def _is_assertion(error: BaseException) -> bool:
    """`pytest.fail` and `pytest.raises` have an exception of their own."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_assertion, error.exceptions))
    pytest = sys.modules.get("pytest")
    return isinstance(error, AssertionError) or (pytest is not None and isinstance(error, pytest.fail.Exception))
