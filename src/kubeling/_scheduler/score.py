"""Which of the nodes that fit is best. Each concern gives a score from 0 to 1, and has kube-scheduler's weight."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from kubeling._apimachinery.objects import Obj, dig
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._helpers.node_affinity import PREFERRED, matches_node_term
from kubeling._helpers.taints import PREFER_NO_SCHEDULE, taints_of, untolerated_taints
from kubeling._scheduler.cache import NodeInfo, SchedulerCache
from kubeling._scheduler.pod_info import PodInfo
from kubeling._scheduler.topology_spread import Spread, spreads

# The skews that the default constraints allow among nodes and among zones, less one each.
_DEFAULT_SLACK = 2 + 4


def has_preferences(tenant: PodInfo, ledger: SchedulerCache, informers: Informers) -> bool:
    """Its own, or another pod's for it."""
    spec = tenant.pod["spec"]
    return bool(
        tenant.preferred_terms
        or dig(spec, "affinity", "nodeAffinity", PREFERRED)
        or any(each["whenUnsatisfiable"] == "ScheduleAnyway" for each in spec.get("topologySpreadConstraints", ()))
        or any(ledger.preferred_terms.towards(tenant.pod, informers))
    )


def best(tenant: PodInfo, hosts: Sequence[NodeInfo], ledger: SchedulerCache, informers: Informers) -> NodeInfo:
    totals = [_free_share(tenant, each) for each in hosts]
    for weight, scores in _concerns(tenant, hosts, ledger, informers):
        totals = [total + weight * score for total, score in zip(totals, scores, strict=True)]
    return max(zip(totals, hosts, strict=True), key=lambda pair: pair[0])[1]


def _concerns(
    tenant: PodInfo, hosts: Sequence[NodeInfo], ledger: SchedulerCache, informers: Informers
) -> Iterator[tuple[int, Sequence[float]]]:
    pod, spec = tenant.pod, tenant.pod["spec"]
    if any(taints_of(each.node) for each in hosts):
        yield (
            3,
            _scaled([-len(untolerated_taints(spec, taints_of(each.node), (PREFER_NO_SCHEDULE,))) for each in hosts]),
        )
    if wishes := dig(spec, "affinity", "nodeAffinity", PREFERRED):
        yield 2, _scaled([_weight_met(wishes, each) for each in hosts])
    company = [
        (weight, term.topology_key, ledger.neighbours(term, informers)) for weight, term in tenant.preferred_terms
    ]
    company += [(1, key, weights) for key, weights in ledger.preferred_terms.towards(pod, informers)]
    if company:
        pulls = [sum(weight * counts[host.labels.get(key)] for weight, key, counts in company) for host in hosts]
        yield 2, _scaled(pulls)
    if "topologySpreadConstraints" not in spec and tenant.owner:
        weight = math.log(len(hosts) + 2)
        yield 2, _uncrowded([each.owners[tenant.owner] * weight + _DEFAULT_SLACK for each in hosts])
    elif soft := spreads(pod, ledger, "ScheduleAnyway"):
        yield 2, _uncrowded([_crowding(each, soft) for each in hosts])


def _weight_met(wishes: Sequence[Obj], host: NodeInfo) -> int:
    return sum(each["weight"] for each in wishes if matches_node_term(each["preference"], host.node))


def _crowding(host: NodeInfo, soft: Sequence[Spread]) -> float | None:
    if not all(each.topology_key in host.labels for each in soft):
        return None
    return sum(
        census.counts[host.labels[key]] * math.log(census.topology.size + 2) + max_skew - 1
        for key, max_skew, census, _ in soft
    )


def _free_share(tenant: PodInfo, host: NodeInfo) -> float:
    """The count of pods is part of it, so that pods which request nothing spread too."""
    names = ("cpu", "memory", "pods")
    taken = (
        (host.used[name] + tenant.footprint.get(name, 0)) / (host.allocatable.get(name) or math.inf) for name in names
    )
    return 1 - sum(taken) / len(names)


def _scaled(values: Sequence[int]) -> list[float]:
    least, most = min(values), max(values)
    return [(each - least) / (most - least or 1) for each in values]


def _uncrowded(crowding: Sequence[float | None]) -> list[float]:
    """A node that is in no domain comes last."""
    known = [each for each in crowding if each is not None]
    least, most = min(known, default=0), max(known, default=0)
    return [0 if each is None else 1 - (each - least) / (most or 1) for each in crowding]
