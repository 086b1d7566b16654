"""The warning that a test gets although it passes."""


class UnmatchedScriptWarning(UserWarning):
    """A `script` or an `on_exec` chose no container before its cluster closed, so the test may have checked nothing."""
