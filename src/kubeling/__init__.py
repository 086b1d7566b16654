"""A Kubernetes control plane that installs with pip, and a lifecycle toolkit for it and for any real cluster."""

from typing import TYPE_CHECKING

from kubeling._core.exports import lazy_exports

if TYPE_CHECKING:
    from kubeling import conditions as conditions
    from kubeling._client.errors import KubeconfigError as KubeconfigError
    from kubeling._client.errors import TransportError as TransportError
    from kubeling._cluster.cluster import Cluster as Cluster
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
    from kubeling._lifecycle.async_client import AsyncClient as AsyncClient
    from kubeling._lifecycle.async_client import connect_async as connect_async
    from kubeling._lifecycle.changes import Change as Change
    from kubeling._lifecycle.changes import WatchEvent as WatchEvent
    from kubeling._lifecycle.client import Client as Client
    from kubeling._lifecycle.client import connect as connect
    from kubeling._lifecycle.errors import ConsentError as ConsentError
    from kubeling._lifecycle.errors import ErrorGroup as ErrorGroup
    from kubeling._lifecycle.errors import ManifestError as ManifestError
    from kubeling._lifecycle.errors import RefusedError as RefusedError
    from kubeling._lifecycle.errors import UnknownKindError as UnknownKindError
    from kubeling._lifecycle.errors import UnsupportedKindError as UnsupportedKindError
    from kubeling._lifecycle.errors import UsageError as UsageError
    from kubeling._lifecycle.errors import WaitFailedError as WaitFailedError
    from kubeling._lifecycle.errors import WaitTimeoutError as WaitTimeoutError
    from kubeling._lifecycle.insight.findings import Cause as Cause
    from kubeling._lifecycle.insight.findings import Explanation as Explanation
    from kubeling._lifecycle.insight.tree import Tree as Tree
    from kubeling._lifecycle.rollout import Revision as Revision
    from kubeling._nodes.node import Node as Node
    from kubeling._planning.planner import AsyncPlanner as AsyncPlanner
    from kubeling._planning.planner import Planner as Planner
    from kubeling._planning.planner import plan as plan
    from kubeling._planning.plans import Plan as Plan
    from kubeling._planning.plans import Rollout as Rollout
    from kubeling._runtime.manager import SettleError as SettleError

__version__ = "0.1.0"

# Names load on first use: a program that only connects to a cluster never imports the server.
_EXPORTS = {
    "_cluster.cluster": ("Cluster",),
    "_nodes.node": ("Node",),
    "_planning.planner": ("AsyncPlanner", "Planner", "plan"),
    "_planning.plans": ("Plan", "Rollout"),
    "_runtime.manager": ("SettleError",),
    "_client.errors": ("KubeconfigError", "TransportError"),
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
    "": ("conditions",),
    "_lifecycle.async_client": ("AsyncClient", "connect_async"),
    "_lifecycle.changes": ("Change", "WatchEvent"),
    "_lifecycle.client": ("Client", "connect"),
    "_lifecycle.errors": (
        "ConsentError",
        "ErrorGroup",
        "ManifestError",
        "RefusedError",
        "UnknownKindError",
        "UnsupportedKindError",
        "UsageError",
        "WaitFailedError",
        "WaitTimeoutError",
    ),
    "_lifecycle.insight.findings": ("Cause", "Explanation"),
    "_lifecycle.insight.tree": ("Tree",),
    "_lifecycle.rollout": ("Revision",),
}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
    del lazy_exports, TYPE_CHECKING
