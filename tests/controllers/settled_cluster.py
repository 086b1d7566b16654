"""A cluster that has settled whenever a test looks at it."""

from datetime import UTC, datetime, timedelta

from kubeling._apimachinery.conditions import conditions_of, find_condition

START = datetime(2030, 1, 1, 0, 5, tzinfo=UTC)
# For pods whose status the test writes itself.
BY_HAND = {"schedulerName": "manual"}


def condition(obj, type_):
    return find_condition(conditions_of(obj), type_) or {}


def is_ready(pod):
    return condition(pod, "Ready").get("status") == "True"


class SettledCluster:
    def __init__(self, cluster):
        self.cluster, self.client = cluster, cluster.client()

    def create(self, *objects):
        for obj in objects:
            self.client.create(obj)
        self.cluster.settle()

    def patch(self, target, patch, **options):
        self.client.patch(target, patch, **options)
        self.cluster.settle()

    def delete(self, target):
        self.client.delete(target, wait=False)
        self.cluster.settle()

    def advance(self, **duration):
        self.cluster.clock.advance(timedelta(**duration))

    def get(self, target):
        return self.client.get(target)

    def all(self, kind, app=None):
        return [obj for obj in self.client.list(kind) if app in (None, obj["metadata"].get("labels", {}).get("app"))]

    def names(self, kind, app=None):
        return sorted(obj["metadata"]["name"] for obj in self.all(kind, app))

    def ready_nodes(self, app):
        """The nodes of an app's ready pods."""
        return sorted(pod["spec"]["nodeName"] for pod in self.all("pods", app) if is_ready(pod))

    def event_messages(self, reason):
        return [event["message"] for event in self.all("events") if event["reason"] == reason]
