"""The webhook client of a plan, which calls no webhook."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj
from kubeling._apiserver.aggregator.service_resolver import ServiceResolver
from kubeling._apiserver.webhook_client import AdmissionCall, WebhookClient


class OfflineWebhookClient(WebhookClient):
    """A webhook client that allows every write unchanged, and records the admission calls that it would have made."""

    def __init__(self) -> None:
        super().__init__(ServiceResolver({}))
        self.passed_over: list[AdmissionCall] = []

    def converts(self, client_config: Obj) -> bool:
        return False

    async def admit(self, call: AdmissionCall, webhook: Obj, review: Obj, *, service_exists: bool) -> Obj:
        self.passed_over.append(call)
        return {**review, "response": {"uid": review["request"]["uid"], "allowed": True}}
