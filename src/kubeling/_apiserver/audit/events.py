"""The audit events of a request (`audit.k8s.io/v1` Event), as its rule asks for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj, dig, edited, without_empty
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_micro_time
from kubeling._apiserver.audit.annotations import WITHHELD, AuditAnnotations
from kubeling._apiserver.audit.policy import API_VERSION, METADATA, REQUEST_RESPONSE, AuditPolicy, AuditRule
from kubeling._apiserver.authorization import Decision
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._util.clock import Clock
from kubeling._util.environment import Environment
from kubeling._util.randomness import Randomness

_MAX_AGENT_LENGTH = 1024
_DECISION = "authorization.k8s.io/decision"


class Caller(Struct, frozen=True):
    """Who makes a request, from where, and to which URL."""

    # None if the credentials were not accepted.
    user: User | None
    uri: str
    source_ips: Sequence[str]
    agent: str
    impersonated: User | None = None


class Auditor:
    """A policy, and the destination of the events that it asks for."""

    def __init__(self, policy: AuditPolicy, write: Callable[[bytes], None], environment: Environment) -> None:
        self.rule_for, self._write, self._clock = policy.rule_for, write, environment.clock
        # IDs repeat with the cluster's seed, and yet an audited run draws the same names as one that is not.
        self.new_id = Randomness(hash(environment.random.getstate()[1])).uid

    def begin(self, rule: AuditRule, audit_id: str, caller: Caller, info: RequestInfo) -> AuditedRequest:
        return AuditedRequest(rule, audit_id, caller, info, self._write, self._clock)


def _is_confidential(info: RequestInfo) -> bool:
    """Whether a request or its answer may hold a Secret's values or a token."""
    is_token = info.plural == "tokenreviews" or (info.plural, info.subresource) == ("serviceaccounts", "token")
    return is_token or (info.plural == "secrets" and not info.group)


class AuditedRequest:
    """What is known so far of one request. Each of its stages writes that as an event (`audit.AuditContext`)."""

    def __init__(
        self,
        rule: AuditRule,
        audit_id: str,
        caller: Caller,
        info: RequestInfo,
        write: Callable[[bytes], None],
        clock: Clock,
    ) -> None:
        self._rule, self._write, self._clock, self._received = rule, write, clock, format_micro_time(clock.now())
        is_confidential = _is_confidential(info)
        level = METADATA if is_confidential else rule.level
        self.annotations = AuditAnnotations(is_confidential=is_confidential, has_bodies=level != METADATA)
        self.has_response_object = level == REQUEST_RESPONSE
        agent = caller.agent
        self._event: Obj = {
            "kind": "Event",
            "apiVersion": API_VERSION,
            "level": level,
            "auditID": audit_id,
            "stage": "",
            "requestURI": caller.uri,
            "verb": info.verb,
            "user": caller.user.as_user_info() if caller.user else {},
            **without_empty(
                impersonatedUser=caller.impersonated and caller.impersonated.as_user_info(),
                sourceIPs=caller.source_ips,
                userAgent=agent if len(agent) <= _MAX_AGENT_LENGTH else f"{agent[:_MAX_AGENT_LENGTH]}...TRUNCATED",
                objectRef=None if info.path else _reference(info),
            ),
        }
        self._status: Obj | None = None
        self._objects: Obj = {}

    def note_decision(self, decision: Decision) -> None:
        self.annotations.values[_DECISION] = "allow" if decision.allowed else "forbid"
        self.annotations.values["authorization.k8s.io/reason"] = decision.reason

    def note_request(self, body: Any, *, is_object: bool) -> None:
        """An object, unlike a patch or options, also says what the URL leaves out, such as the name in a create."""
        if is_object:
            known = {key: dig(body, "metadata", key) for key in ("namespace", "name", "uid", "resourceVersion")}
            reference = self._event["objectRef"]
            reference |= {key: value for key, value in known.items() if value and key not in reference}
        # A Secret may have been sent to another resource's URL.
        if dig(body, "kind") == "Secret":
            self.annotations.is_confidential = True
        elif self.annotations.has_bodies:
            self._objects["requestObject"] = self._shown(body)

    def note_response(self, code: int, answer: Obj | None) -> None:
        """`answer` is needed if it is a Status, or if the event has a response object."""
        self._status = {"metadata": {}, "code": code}
        if answer and answer.get("kind") == "Status":
            if code >= 400 and self.annotations.is_confidential and self._may_quote(answer.get("message")):
                answer = edited(answer, message=WITHHELD, reason=_word(answer.get("reason")), details=None)
            self._status = edited(answer, kind=None, apiVersion=None, code=code)
        if answer and self.has_response_object:
            self._objects["responseObject"] = self._shown(answer)

    def reach(self, stage: str) -> None:
        if stage not in self._rule.omit_stages:
            event = {
                **self._event,
                "stage": stage,
                **without_empty(responseStatus=self._status),
                **dict(sorted(self._objects.items())),
                "requestReceivedTimestamp": self._received,
                "stageTimestamp": format_micro_time(self._clock.now()),
                **without_empty(annotations=dict(sorted(self.annotations.values.items()))),
            }
            self._write(msgspec.json.encode(event) + b"\n")

    def _may_quote(self, message: str | None) -> bool:
        """Validation, a webhook or a policy may quote what it refuses. They come after authorization."""
        reference = self._event["objectRef"]
        subject = f"{reference.get('resource')} {quote(reference.get('name', ''))}"
        is_plain = message in (f"{subject} not found", f"{subject} already exists")
        return self.annotations.values.get(_DECISION) == "allow" and not is_plain

    def _shown(self, body: Any) -> Any:
        return _without_managed_fields(body) if self._rule.omit_managed_fields else body


def _reference(info: RequestInfo) -> Obj:
    return without_empty(
        resource=info.plural,
        namespace=info.scope,
        name=info.name,
        apiGroup=info.group,
        apiVersion=info.version,
        subresource=info.subresource,
    )


def _word(reason: str | None) -> str | None:
    """Kubernetes' reasons are single words. A webhook may put a whole message there."""
    return reason if reason and reason.isalpha() else None


def _without_managed_fields(body: Any) -> Any:
    """Takes them from an object, from a list's items, or from the objects in a table's rows."""
    if type(body) is not dict or type(metadata := body.get("metadata")) is not dict:
        return body
    body = {**body, "metadata": edited(metadata, managedFields=None)}
    if type(body.get("items")) is list:
        body["items"] = [*map(_without_managed_fields, body["items"])]
    if body.get("kind") == "Table" and type(rows := body.get("rows")) is list:
        body["rows"] = [
            {**row, "object": _without_managed_fields(row.get("object"))} if type(row) is dict else row for row in rows
        ]
    return body
