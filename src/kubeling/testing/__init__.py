"""What tests pass to a `kubeling.Cluster`, and get back from it. The pytest fixtures need no import."""

from typing import TYPE_CHECKING

from kubeling._core.exports import lazy_exports

if TYPE_CHECKING:
    from kubeling._cluster.cluster import ClusterClock as ClusterClock
    from kubeling._cluster.snapshots import Snapshot as Snapshot
    from kubeling._nodes.behaviour import Behaviour as Behaviour
    from kubeling._nodes.process import Process as Process
    from kubeling._server.interception.faults import Fault as Fault
    from kubeling._server.interception.requests import Request as Request
    from kubeling._server.interception.requests import Requests as Requests

# pytest imports this package for its plugin, also in suites that have no use for it.
_EXPORTS = {
    "_cluster.cluster": ("ClusterClock",),
    "_cluster.snapshots": ("Snapshot",),
    "_nodes.behaviour": ("Behaviour",),
    "_nodes.process": ("Process",),
    "_server.interception.faults": ("Fault",),
    "_server.interception.requests": ("Request", "Requests"),
}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
    del lazy_exports, TYPE_CHECKING
