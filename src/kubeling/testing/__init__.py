"""What tests pass to a `kubeling.Cluster`, and get back from it. The pytest fixtures need no import."""

from typing import TYPE_CHECKING

from kubeling._util.exports import lazy_exports

if TYPE_CHECKING:
    from kubeling._cri.simulated.behaviour import Behaviour as Behaviour
    from kubeling._cri.simulated.process import Process as Process
    from kubeling._testkit.cluster_clock import ClusterClock as ClusterClock
    from kubeling._testkit.faults import Fault as Fault
    from kubeling._testkit.images import load_image as load_image
    from kubeling._testkit.operator import Operator as Operator
    from kubeling._testkit.request_log import Request as Request
    from kubeling._testkit.request_log import Requests as Requests
    from kubeling._testkit.snapshots import Snapshot as Snapshot
    from kubeling._testkit.unmatched_script import UnmatchedScriptWarning as UnmatchedScriptWarning

# pytest imports this package for its plugin, also in suites that have no use for it.
_EXPORTS = {
    "_testkit.cluster_clock": ("ClusterClock",),
    "_testkit.snapshots": ("Snapshot",),
    "_cri.simulated.behaviour": ("Behaviour",),
    "_cri.simulated.process": ("Process",),
    "_testkit.unmatched_script": ("UnmatchedScriptWarning",),
    "_testkit.faults": ("Fault",),
    "_testkit.images": ("load_image",),
    "_testkit.operator": ("Operator",),
    "_testkit.request_log": ("Request", "Requests"),
}

if not TYPE_CHECKING:
    __all__, __getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
    del lazy_exports, TYPE_CHECKING
