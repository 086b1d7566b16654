"""Requests whose object is unchanged, and whose query parameters are drawn at random. None of them changes anything."""

INTEGERS = ["0", "1", "-1", "+5", "1.5", "", "a", str(2**31), str(2**63 - 1), str(2**63)]
FLAGS = ["true", "false", "1", "0", "", "True", "no"]
# A version that is still to come takes Kubernetes seconds to refuse, and an old one may have been compacted.
VERSIONS = ["", "0", "00", "-1", "a", "1.0", str(2**64)]
LABELS = [
    *("app", "!app", "app=web", "app==web", "app!=web", "app in (web,db)", "app notin (web)", "app in ()", "app>1"),
    *("app<a", "app=", "=web", "app=web,", ",", " app = web ", "a/b/c", "app in web", "app=é", "(", "in in (in)"),
]
FIELDS = [
    *("metadata.name=NAME", "metadata.name!=NAME", "metadata.name==", "metadata.namespace=differential", "=", ","),
    *("metadata.namespace!=", "metadata.name", "metadata.uid=a", "spec.nodeName=", "status.phase!=Running", "type!=a"),
    *("metadata.name=a\\,b", "metadata.name=a\\b", "metadata.name=a=b", "metadata.name=a/b", "name=NAME", "a in (b)"),
]
ANY = {"pretty": FLAGS, "timeout": ["30s", "1m", "0s", "5", "a", ""], "unknown": ["a"]}
LISTING = {
    "labelSelector": LABELS,
    "fieldSelector": FIELDS,
    "limit": [text for text in INTEGERS if text not in ("1", "+5")],
    "continue": ["", "a", "e30", "!"],
    "resourceVersion": VERSIONS,
    "resourceVersionMatch": ["", "Exact", "NotOlderThan", "exact"],
    "sendInitialEvents": FLAGS,
    "allowWatchBookmarks": FLAGS,
    "timeoutSeconds": INTEGERS,
    "watch": ["false", "0"],
}
WRITING = {
    "fieldManager": ["", "other", "with space", "é", "a" * 128, "a" * 129, "line\nbreak", "kubectl", "\u200b"],
    "fieldValidation": ["", "Strict", "Warn", "Ignore", "strict"],
    "dryRun": ["All", "all", "", "true"],
    "force": FLAGS,
}
DELETING = {
    "gracePeriodSeconds": INTEGERS[:-2],
    "propagationPolicy": ["Foreground", "Background", "Orphan", "orphan", ""],
    "orphanDependents": FLAGS,
    "uid": ["", "a"],
    "ignoreStoreReadErrorWithClusterBreakingPotential": FLAGS,
    "dryRun": WRITING["dryRun"],
}
PARAMETERS = {
    "get": {"resourceVersion": VERSIONS, "watch": ["false"], "labelSelector": LABELS[:3], "limit": ["a"]},
    "list": LISTING,
    "create": WRITING,
    "update": WRITING,
    "merge": WRITING,
    "apply": WRITING,
    "delete": DELETING,
    "deletecollection": LISTING | DELETING,
}


def drawn(seed, random):
    """A verb, and from one to three parameters."""
    # A cluster's own objects would be in the way of deleting a collection that is outside the namespace.
    verb = random.choice(
        [verb for verb in [*PARAMETERS, "list"] if seed.entry["namespaced"] or "collection" not in verb]
    )
    pools = PARAMETERS[verb] | ANY
    names = random.sample(sorted(pools), random.randint(1, 3))
    return [verb, {name: random.choice(pools[name]).replace("NAME", seed.name) for name in names}]
