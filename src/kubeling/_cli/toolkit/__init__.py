"""The commands that work on any cluster."""

TOOLKIT_COMMANDS: dict[str, str] = {}
