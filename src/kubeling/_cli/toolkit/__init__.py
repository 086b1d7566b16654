"""The commands that work on any cluster."""

from __future__ import annotations

TOOLKIT_COMMANDS = {
    name: f"toolkit.{name}"
    for name in (
        "get",
        "apply",
        "diff",
        "delete",
        "stop",
        "scale",
        "rollout",
        "wait",
        "why",
        "tree",
        "plan",
        "completion",
    )
}

_CONNECTION_FLAGS = ("--kubeconfig", "--context", "--namespace", "--request-timeout", "-n")


def with_command_first(args: list[str]) -> list[str]:
    """kubectl takes the flags that choose a cluster before a command's name too. This moves them to the end."""
    count = 0
    while count < len(args) and (args[count].partition("=")[0] in _CONNECTION_FLAGS or args[count].startswith("-n")):
        count += 2 if args[count] in _CONNECTION_FLAGS else 1
    return [*args[count:], *args[:count]]
