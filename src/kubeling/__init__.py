"""A Kubernetes control plane that installs with pip, and a lifecycle toolkit for it and for any real cluster."""

from typing import TYPE_CHECKING

from kubeling._util.exports import lazy_exports

if TYPE_CHECKING:
    from kubeling import conditions as conditions
    from kubeling._apimachinery.errors import AlreadyExistsError as AlreadyExistsError
    from kubeling._apimachinery.errors import ApiError as ApiError
    from kubeling._apimachinery.errors import BadRequestError as BadRequestError
    from kubeling._apimachinery.errors import ConflictError as ConflictError
    from kubeling._apimachinery.errors import ErrorGroup as ErrorGroup
    from kubeling._apimachinery.errors import ForbiddenError as ForbiddenError
    from kubeling._apimachinery.errors import GoneError as GoneError
    from kubeling._apimachinery.errors import InvalidError as InvalidError
    from kubeling._apimachinery.errors import KubelingError as KubelingError
    from kubeling._apimachinery.errors import NotFoundError as NotFoundError
    from kubeling._apimachinery.errors import TooManyRequestsError as TooManyRequestsError
    from kubeling._apimachinery.errors import TransportError as TransportError
    from kubeling._apimachinery.errors import UnauthorizedError as UnauthorizedError
    from kubeling._apiserver.audit.options import AuditError as AuditError
    from kubeling._apiserver.service_resolver import ServiceMapError as ServiceMapError
    from kubeling._client.errors import KubeconfigError as KubeconfigError
    from kubeling._controller_runtime.manager import SettleError as SettleError
    from kubeling._controlplane.controller_manager import ControllerChoiceError as ControllerChoiceError
    from kubeling._kubelet.node import Node as Node
    from kubeling._kubelet.node import NodeError as NodeError
    from kubeling._oci.errors import PreflightError as PreflightError
    from kubeling._oci.images.errors import ImageError as ImageError
    from kubeling._oci.network.service_names import PublishError as PublishError
    from kubeling._oci.options import RuntimeOptionError as RuntimeOptionError
    from kubeling._plan.planner import AsyncPlanner as AsyncPlanner
    from kubeling._plan.planner import Planner as Planner
    from kubeling._plan.planner import plan as plan
    from kubeling._plan.result import Plan as Plan
    from kubeling._plan.result import Rollout as Rollout
    from kubeling._testkit.cluster import Cluster as Cluster
    from kubeling._toolkit.async_client import AsyncClient as AsyncClient
    from kubeling._toolkit.async_client import connect_async as connect_async
    from kubeling._toolkit.changes import Change as Change
    from kubeling._toolkit.changes import WatchEvent as WatchEvent
    from kubeling._toolkit.client import Client as Client
    from kubeling._toolkit.client import connect as connect
    from kubeling._toolkit.errors import ConsentError as ConsentError
    from kubeling._toolkit.errors import ManifestError as ManifestError
    from kubeling._toolkit.errors import RefusedError as RefusedError
    from kubeling._toolkit.errors import UnknownKindError as UnknownKindError
    from kubeling._toolkit.errors import UnsupportedKindError as UnsupportedKindError
    from kubeling._toolkit.errors import UsageError as UsageError
    from kubeling._toolkit.errors import WaitFailedError as WaitFailedError
    from kubeling._toolkit.errors import WaitTimeoutError as WaitTimeoutError
    from kubeling._toolkit.revision import Revision as Revision
    from kubeling._toolkit.sets.drift import Drift as Drift
    from kubeling._toolkit.sets.listing import ApplySet as ApplySet
    from kubeling._toolkit.sets.members import Member as Member
    from kubeling._toolkit.why.findings import Cause as Cause
    from kubeling._toolkit.why.findings import Explanation as Explanation
    from kubeling._toolkit.why.tree import Tree as Tree

__version__ = "0.1.0"

# Names load on first use: a program that only connects to a cluster never imports the server.
_EXPORTS = {
    "_testkit.cluster": ("Cluster",),
    "_kubelet.node": ("Node", "NodeError"),
    "_apiserver.audit.options": ("AuditError",),
    "_apiserver.service_resolver": ("ServiceMapError",),
    "_controlplane.controller_manager": ("ControllerChoiceError",),
    "_oci.errors": ("PreflightError",),
    "_oci.images.errors": ("ImageError",),
    "_oci.network.service_names": ("PublishError",),
    "_oci.options": ("RuntimeOptionError",),
    "_plan.planner": ("AsyncPlanner", "Planner", "plan"),
    "_plan.result": ("Plan", "Rollout"),
    "_controller_runtime.manager": ("SettleError",),
    "_client.errors": ("KubeconfigError",),
    "_apimachinery.errors": (
        "AlreadyExistsError",
        "ApiError",
        "BadRequestError",
        "ConflictError",
        "ErrorGroup",
        "ForbiddenError",
        "GoneError",
        "InvalidError",
        "KubelingError",
        "NotFoundError",
        "TooManyRequestsError",
        "TransportError",
        "UnauthorizedError",
    ),
    "": ("conditions",),
    "_toolkit.async_client": ("AsyncClient", "connect_async"),
    "_toolkit.changes": ("Change", "WatchEvent"),
    "_toolkit.client": ("Client", "connect"),
    "_toolkit.errors": (
        "ConsentError",
        "ManifestError",
        "RefusedError",
        "UnknownKindError",
        "UnsupportedKindError",
        "UsageError",
        "WaitFailedError",
        "WaitTimeoutError",
    ),
    "_toolkit.sets.drift": ("Drift",),
    "_toolkit.sets.listing": ("ApplySet",),
    "_toolkit.sets.members": ("Member",),
    "_toolkit.why.findings": ("Cause", "Explanation"),
    "_toolkit.why.tree": ("Tree",),
    "_toolkit.revision": ("Revision",),
}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
    del lazy_exports, TYPE_CHECKING
