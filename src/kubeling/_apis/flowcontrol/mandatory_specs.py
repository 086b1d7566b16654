"""Builders of flow control specs, and the mandatory ones. Start-up imports this module, so it stays light."""

from __future__ import annotations

from kubeling._apimachinery.identity import AUTHENTICATED, MASTERS
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Resource

FLOW_SCHEMAS = Resource("flowcontrol.apiserver.k8s.io", "v1", "flowschemas", "FlowSchema", False)
PRIORITY_LEVELS = FLOW_SCHEMAS._replace(plural="prioritylevelconfigurations", kind="PriorityLevelConfiguration")

_ALL = ["*"]
_EVERY_REQUEST = {
    "resourceRules": [{"verbs": _ALL, "apiGroups": _ALL, "resources": _ALL, "clusterScope": True, "namespaces": _ALL}],
    "nonResourceRules": [{"verbs": _ALL, "nonResourceURLs": _ALL}],
}


def group(name: str) -> Obj:
    return {"kind": "Group", "group": {"name": name}}


def flow(level: str, precedence: int, method: str, subjects: list[Obj], requests: Obj = _EVERY_REQUEST) -> Obj:
    return {
        "priorityLevelConfiguration": {"name": level},
        "matchingPrecedence": precedence,
        **({"distinguisherMethod": {"type": method}} if method else {}),
        "rules": [{"subjects": subjects, **requests}],
    }


def limited(shares: int, lendable: int, queues: int = 0, hand_size: int = 6) -> Obj:
    queuing = {"queues": queues, "handSize": hand_size, "queueLengthLimit": 50}
    response = {"type": "Queue", "queuing": queuing} if queues else {"type": "Reject"}
    return {
        "type": "Limited",
        "limited": {"nominalConcurrencyShares": shares, "limitResponse": response, "lendablePercent": lendable},
    }


EVERYONE = [group("system:unauthenticated"), group(AUTHENTICATED)]
FIXED_FLOWS = {
    "exempt": flow("exempt", 1, "", [group(MASTERS)]),
    "catch-all": flow("catch-all", 10000, "ByUser", EVERYONE),
}
FIXED_LEVELS = {
    "exempt": {"type": "Exempt", "exempt": {"nominalConcurrencyShares": 0, "lendablePercent": 0}},
    "catch-all": limited(5, 0),
}
