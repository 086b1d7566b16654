"""The events of a scenario, for the scenarios that record them."""


def events(c, kind, *reasons, count=0):
    """The distinct events about this scenario's objects of a kind. It waits for the given reasons and count."""
    is_namespaced = kind != "PersistentVolume"
    path = c.path("v1", "events") if is_namespaced else "/api/v1/namespaces/default/events"

    def said():
        found = c.get(path, fieldSelector=f"involvedObject.kind={kind}").body["items"]
        own = [event for event in found if is_namespaced or c.ns in event["involvedObject"]["name"]]
        return {(event["source"]["component"], event["type"], event["reason"], event["message"]) for event in own}

    def probe():
        found = said()
        lines = sorted({" | ".join(c._steady(event, False)) for event in found})
        return {event[2] for event in found} >= set(reasons) and len(lines) >= count and lines

    return c.lasting(probe)
