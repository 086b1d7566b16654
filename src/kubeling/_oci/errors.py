"""The error of a machine that cannot run real containers. Unlike the checks that raise it, it loads on any system."""

from kubeling._apimachinery.errors import KubelingError


class PreflightError(KubelingError):
    """This machine cannot run real containers as it is. The message says what to do."""
