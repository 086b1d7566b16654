"""A Kubernetes control plane that installs with pip, and a lifecycle toolkit for it and for any real cluster."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kubeling._core.errors import AlreadyExistsError as AlreadyExistsError
    from kubeling._core.errors import ApiError as ApiError
    from kubeling._core.errors import BadRequestError as BadRequestError
    from kubeling._core.errors import ConflictError as ConflictError
    from kubeling._core.errors import ForbiddenError as ForbiddenError
    from kubeling._core.errors import GoneError as GoneError
    from kubeling._core.errors import InvalidError as InvalidError
    from kubeling._core.errors import KubelingError as KubelingError
    from kubeling._core.errors import NotFoundError as NotFoundError
    from kubeling._core.errors import TooManyRequestsError as TooManyRequestsError
    from kubeling._core.errors import UnauthorizedError as UnauthorizedError

# Names load on first use: a program that only connects to a cluster never imports the server.
_EXPORTS = {
    "_core.errors": (
        "AlreadyExistsError",
        "ApiError",
        "BadRequestError",
        "ConflictError",
        "ForbiddenError",
        "GoneError",
        "InvalidError",
        "KubelingError",
        "NotFoundError",
        "TooManyRequestsError",
        "UnauthorizedError",
    ),
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _EXPORTS.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
