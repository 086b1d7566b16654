"""A public module's names, each loaded on first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence


def lazy_exports(
    public: str, exports: Mapping[str, Sequence[str]]
) -> tuple[list[str], Callable[[str], object], Callable[[], list[str]]]:
    """Returns the `__all__`, `__getattr__` and `__dir__` of the module named `public`.

    `exports` has the names by the private module that defines them. Those under "" are submodules.
    """
    module_of = {name: module for module, names in exports.items() for name in names}

    def find(name: str) -> object:
        if name not in module_of:
            raise AttributeError(f"module {public!r} has no attribute {name!r}")
        if not module_of[name]:
            return __import__(f"{public}.{name}", fromlist=["__all__"])
        return getattr(__import__(f"kubeling.{module_of[name]}", fromlist=[name]), name)

    return sorted(module_of), find, lambda: sorted(module_of)
