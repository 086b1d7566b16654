"""Watches: where they start, what they carry, and how selectors change the events."""

INITIAL = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan", "allowWatchBookmarks": "true"}


def secret(name, **labels):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels}}


def version(obj):
    return obj["metadata"]["resourceVersion"]


def relabel(c, name, **labels):
    return c.patch(c.path("v1", "secrets", name), {"metadata": {"labels": labels}}).body


def story(reply):
    return [
        [event["type"], event["object"]["metadata"]["name"], event["object"]["metadata"].get("labels")]
        for event in reply.body
    ]


def scenario_resume_from_a_list(c):
    secrets = c.path("v1", "secrets")
    c.create(secrets, secret("before"))
    start = version(c.get(secrets).body)
    written = [c.create(secrets, secret("a")), relabel(c, "a", step="2")]
    c.delete(f"{secrets}/a")
    events = c.watch(secrets, resourceVersion=start)
    c.see("events", events)
    versions = [version(event["object"]) for event in events.body]
    c.see("events carry the writes' versions", versions[:2] == [version(obj) for obj in written])
    c.see("a deletion has a version of its own", int(versions[2]) > int(versions[1]))
    c.see("resumed after the first", story(c.watch(secrets, resourceVersion=versions[0])))
    c.see("resumed after the last", story(c.watch(secrets, resourceVersion=versions[2])))


def scenario_without_a_version_it_starts_with_the_present(c):
    secrets = c.path("v1", "secrets")
    for name in "abc":
        c.create(secrets, secret(name))
    relabel(c, "a", step="2")
    c.delete(f"{secrets}/b")
    c.see("unset", sorted(story(c.watch(secrets))))
    c.until(lambda: len(c.get(secrets, resourceVersion="0").body["items"]) == 2)
    c.see("zero", sorted(story(c.watch(secrets, resourceVersion="0"))))


def scenario_entering_and_leaving_a_selector(c):
    secrets = c.path("v1", "secrets")
    start = version(c.create(secrets, secret("a", tier="db")))
    relabel(c, "a", step="1")
    relabel(c, "a", tier="web")
    relabel(c, "a", step="2")
    left = relabel(c, "a", tier="cache", step="3")
    c.delete(f"{secrets}/a")
    events = c.watch(secrets, resourceVersion=start, labelSelector="tier=web")
    c.see("events", story(events))
    c.see("leaving has the old content and the new version", version(events.body[-1]["object"]) == version(left))


def scenario_field_selectors(c):
    pods = c.path("v1", "pods")
    start = version(c.get(pods).body)
    for name in "ab":
        c.create(
            pods,
            {
                "metadata": {"name": name},
                "spec": {"schedulerName": "manual", "containers": [{"name": "app", "image": "app:1"}]},
            },
        )
    c.patch(f"{pods}/b/status", {"status": {"phase": "Failed"}})
    c.see("one name", story(c.watch(pods, resourceVersion=start, fieldSelector="metadata.name=b")))
    c.see("one phase", story(c.watch(pods, resourceVersion=start, fieldSelector="status.phase=Pending")))
    everywhere = c.watch(
        "/api/v1/pods", resourceVersion=start, fieldSelector=f"metadata.namespace={c.ns},status.phase=Failed"
    )
    c.see("across namespaces", story(everywhere))
    c.see("unsupported", c.watch(pods, fieldSelector="spec.priority=0"))


def scenario_deletion_with_a_finalizer(c):
    secrets = c.path("v1", "secrets")
    start = version(c.create(secrets, {"metadata": {"name": "a", "finalizers": ["example.com/hold"]}}))
    c.delete(f"{secrets}/a")
    c.delete(f"{secrets}/a")
    c.patch(f"{secrets}/a", {"metadata": {"finalizers": None}})
    c.see("events", c.watch(secrets, resourceVersion=start))


def scenario_initial_events(c):
    secrets = c.path("v1", "secrets")
    c.create(secrets, secret("a", tier="web"))
    last = c.create(secrets, secret("b", tier="db"))
    events = c.watch(secrets, labelSelector="tier=web", **INITIAL).body
    c.see("state, then a bookmark", events[:2])
    c.see("the bookmark is up to date", int(version(events[1]["object"])) >= int(version(last)))
    c.see("nothing matches", c.watch(secrets, labelSelector="tier=none", **INITIAL).body[:1])
    c.see("without a match rule", c.watch(secrets, sendInitialEvents="true"))
    c.see("match rule alone", c.watch(secrets, resourceVersionMatch="NotOlderThan"))
    c.see("on a list", c.get(secrets, sendInitialEvents="true"))
