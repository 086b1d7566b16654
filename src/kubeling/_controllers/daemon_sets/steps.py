"""Which pods a DaemonSet makes or removes next, and its status."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kubeling._controllers.daemon_sets.posts import Post
from kubeling._core.conditions import conditions_of
from kubeling._core.objects import Obj, dig, generation_of, is_terminating, without_empty
from kubeling._core.pods import is_active, is_finished, is_ready


class Tests(NamedTuple):
    """The two questions about a pod whose answers need the revision and the time."""

    is_updated: Callable[[Obj], bool]
    is_available: Callable[[Obj], bool]


@dataclass(slots=True)
class Step:
    # By the names of their nodes.
    create: list[str] = field(default_factory=list)
    delete: list[Obj] = field(default_factory=list)


def next_step(owner: Obj, posts: Sequence[Post], tests: Tests) -> Step:
    """An update goes on only once every node has the pods that it should. Finished pods are left to the caller."""
    strategy, wanted = owner["spec"]["updateStrategy"], sum(post.wants_pod for post in posts)
    is_rolling = strategy["type"] == "RollingUpdate"
    surge, unavailable = (
        _nodes_in(dig(strategy, "rollingUpdate", key, default=0), wanted) if is_rolling else 0
        for key in ("maxSurge", "maxUnavailable")
    )
    step = Step()
    for post in posts:
        running = [pod for pod in post.pods if is_active(pod)]
        if not post.keeps_pod:
            step.delete += [pod for pod in post.pods if not is_terminating(pod)]
        elif post.wants_pod and not (running if surge else post.pods):
            step.create.append(post.node)
        else:
            step.delete += _superseded(running, tests) if surge else running[1:]
    if step.create or step.delete or not is_rolling:
        return step
    return _surge(posts, surge, tests) if surge else _replace(posts, max(unavailable, 1), tests)


def _nodes_in(limit: int | str, wanted: int) -> int:
    return limit if isinstance(limit, int) else math.ceil(int(limit.removesuffix("%")) * max(wanted, 1) / 100)


def finished_pods(posts: Sequence[Post]) -> list[tuple[str, Obj]]:
    return [(post.node, pod) for post in posts if post.keeps_pod for pod in post.pods if is_finished(pod)]


def _new_and_old(pods: Sequence[Obj], tests: Tests) -> tuple[list[Obj], list[Obj]]:
    staying = [pod for pod in pods if not is_terminating(pod)]
    return [pod for pod in staying if tests.is_updated(pod)], [pod for pod in staying if not tests.is_updated(pod)]


def _superseded(running: Sequence[Obj], tests: Tests) -> list[Obj]:
    """With a surge a node may have a new pod and an old one, for as long as only the old one serves."""
    new, old = _new_and_old(running, tests)
    is_relieved = new and old and (not is_ready(old[0]) or tests.is_available(new[0]))
    return [*new[1:], *(old if is_relieved else old[1:])]


def _replace(posts: Sequence[Post], allowance: int, tests: Tests) -> Step:
    """An old pod that is not available costs nothing to replace."""
    broken, serving = [], []
    for post in posts:
        new, old = _new_and_old(post.pods, tests)
        if old and tests.is_available(old[0]):
            serving.append(old[0])
        elif not (new and tests.is_available(new[0])):
            broken += [pod for pod in old if is_active(pod)]
            allowance -= 1
    return Step(delete=[*broken, *serving[: max(allowance, 0)]])


def _surge(posts: Sequence[Post], allowance: int, tests: Tests) -> Step:
    step, serving = Step(), list[str]()
    for post in posts:
        new, old = _new_and_old(post.pods, tests)
        if new and old:
            allowance -= 1
        elif old and not post.wants_pod:
            step.delete += old
        elif old:
            (serving if tests.is_available(old[0]) else step.create).append(post.node)
    step.create += serving[: max(allowance, 0)]
    return step


def status_of(owner: Obj, posts: Sequence[Post], collisions: int, tests: Tests) -> Obj:
    """A node counts by its oldest pod."""
    wanted = sum(post.wants_pod for post in posts)
    pods = [post.pods[0] for post in posts if post.wants_pod and post.pods]
    available = sum(map(tests.is_available, pods))
    return {
        "currentNumberScheduled": len(pods),
        "numberMisscheduled": len(posts) - wanted,
        "desiredNumberScheduled": wanted,
        "numberReady": sum(map(is_ready, pods)),
        **without_empty(
            observedGeneration=generation_of(owner),
            updatedNumberScheduled=sum(map(tests.is_updated, pods)),
            numberAvailable=available,
            numberUnavailable=wanted - available,
            collisionCount=collisions,
            conditions=conditions_of(owner),
        ),
    }
