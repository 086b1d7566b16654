"""The events of a scenario, for those that record them."""

import time


def events(c, kind, *reasons):
    """Waits for these reasons; returns each distinct thing that was said about this scenario's objects of a kind."""
    is_namespaced = kind != "PersistentVolume"
    path = c.path("v1", "events") if is_namespaced else "/api/v1/namespaces/default/events"

    def said():
        found = c.get(path, fieldSelector=f"involvedObject.kind={kind}").body["items"]
        own = [each for each in found if is_namespaced or c.ns in each["involvedObject"]["name"]]
        return {(each["source"]["component"], each["type"], each["reason"], each["message"]) for each in own}

    c.until(lambda: {each[2] for each in said()} >= set(reasons))
    time.sleep(0.2)
    return sorted({" | ".join(c._steady(each, False)) for each in said()})
