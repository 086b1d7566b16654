"""The events of a scenario, for those that record them."""


def events(c, kind, *reasons, count=0):
    """Each distinct thing said about this scenario's objects of a kind, once there are these reasons and that many."""
    is_namespaced = kind != "PersistentVolume"
    path = c.path("v1", "events") if is_namespaced else "/api/v1/namespaces/default/events"

    def said():
        found = c.get(path, fieldSelector=f"involvedObject.kind={kind}").body["items"]
        own = [each for each in found if is_namespaced or c.ns in each["involvedObject"]["name"]]
        return {(each["source"]["component"], each["type"], each["reason"], each["message"]) for each in own}

    def probe():
        found = said()
        lines = sorted({" | ".join(c._steady(each, False)) for each in found})
        return {each[2] for each in found} >= set(reasons) and len(lines) >= count and lines

    return c.lasting(probe)
