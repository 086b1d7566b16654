"""What is remembered of a DaemonSet between reconciles, so that each looks only at the nodes that changed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from kubeling._apimachinery.objects import Obj, labels_of, name_of
from kubeling._apimachinery.resources import NODES
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._controllers.daemonset.node_state import DaemonPod, home_of, is_updated, post_at, tolerant
from kubeling._controllers.daemonset.update import Posts, traits_of
from kubeling._controllers.util.history import REVISION_LABEL
from kubeling._controllers.util.owned_pods import OwnedPods

_AVAILABLE = "available"


def pod_traits(_owner: Obj, pod: Obj, is_available: bool) -> Iterator[Hashable]:
    yield from (("node", home_of(pod)), ("revision", labels_of(pod).get(REVISION_LABEL)))
    if is_available:
        yield _AVAILABLE


class NodeCache:
    """It holds for one spec and revision, as its roster does."""

    def __init__(self, owner: Obj, digest: str, pods: OwnedPods[str], informers: Informers) -> None:
        self.pods, self.posts = pods, Posts()
        self.stale = dict.fromkeys(map(name_of, informers[NODES].all()))
        self._owner, self._digest, self._spec = owner, digest, tolerant(owner["spec"]["template"]["spec"])

    def refresh(self, informers: Informers) -> None:
        """After each refresh of the roster."""
        names, self.stale = self.stale | dict.fromkeys(map(home_of, self.pods.changed)), {}
        available = self.pods.having(_AVAILABLE)
        for name in filter(None, names):
            daemons = [
                DaemonPod(pod, is_updated(pod, self._owner, self._digest), key in available)
                for key, pod in self.pods.having(("node", name)).items()
            ]
            post = post_at(name, informers[NODES].get("", name), self._spec, daemons)
            if post.wants_pod or post.daemons:
                self.posts.put(name, post, traits_of(post, self._owner))
            else:
                self.posts.remove(name)

    def uses(self, revision: Obj) -> bool:
        return bool(self.pods.count(("revision", labels_of(revision).get(REVISION_LABEL))))
