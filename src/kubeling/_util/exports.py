"""A public module's names, each loaded on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence


def lazy_exports(
    public: str, exports: Mapping[str, Sequence[str]]
) -> tuple[list[str], Callable[[str], object], Callable[[], list[str]]]:
    """Its `__all__`, `__getattr__` and `__dir__`. `exports` has the names by their module inside the package.

    Those under "" are submodules.
    """
    homes = {name: module for module, names in exports.items() for name in names}

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {public!r} has no attribute {name!r}")
        if not homes[name]:
            return __import__(f"{public}.{name}", fromlist=["__all__"])
        return getattr(__import__(f"kubeling.{homes[name]}", fromlist=[name]), name)

    return sorted(homes), find, lambda: sorted(homes)
