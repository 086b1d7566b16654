"""The rules and warnings for workloads that take more than one field, or a stored object, to reach."""

from tests.parity.pod_trials import LABELS, see_patches, template, try_create, verdict
from tests.parity.scenarios.tables import cells

SELECTED = {"selector": {"matchLabels": LABELS}, "template": template()}
ONCE = template(restartPolicy="Never")
# No controller writes this Job's status.
UNMANAGED = {"managedBy": "example.com/none", "template": ONCE}
INDEXED = {"completionMode": "Indexed", "completions": 5, "parallelism": 5}
EARLY, LATE = "2001-02-03T04:05:06Z", "2001-02-03T04:07:00Z"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1.5"}}}
SPECS = {
    ("v1", "replicationcontrollers"): {"replicas": 0, "template": template()},
    ("apps/v1", "replicasets"): {"replicas": 0, **SELECTED},
    ("apps/v1", "deployments"): {"replicas": 0, "paused": True, **SELECTED},
    ("apps/v1", "statefulsets"): {"replicas": 0, **SELECTED},
    ("apps/v1", "daemonsets"): {**SELECTED, "template": template(nodeSelector={"none": "none"})},
    ("batch/v1", "jobs"): {**UNMANAGED, "suspend": True},
    ("batch/v1", "cronjobs"): {"schedule": "@yearly", "suspend": True, "jobTemplate": {"spec": {"template": ONCE}}},
}


def jobs(c, *rest):
    return c.path("batch/v1", "jobs", *rest)


def job(c, name, **spec):
    c.create(jobs(c), {"metadata": {"name": name}, "spec": UNMANAGED | spec})
    return jobs(c, name)


def true(*types):
    return {"conditions": [{"type": type_, "status": "True"} for type_ in types]}


def under(key, values):
    return {label: {key: value} for label, value in values.items()}


def scenario_names_and_warnings(c):
    for (api_version, plural), spec in SPECS.items():
        path = c.path(api_version, plural)
        for name in ("a.b", "a" * 53, "a" * 64):
            c.see(f"{plural} named {name[:3]} ({len(name)})", verdict(try_create(c, path, name, spec=spec)))
        c.create(path, {"metadata": {"name": "web"}, "spec": spec})
        old_label = {"template": {"spec": {"nodeSelector": {"beta.kubernetes.io/os": "linux"}}}}
        patches = {
            "old label": {"spec": {"jobTemplate": {"spec": old_label}} if plural == "cronjobs" else old_label},
            "bad prefix": {"metadata": {"generateName": "A"}},
        }
        see_patches(c, plural, f"{path}/web", patches)
        c.see(f"{plural} deleted", verdict(c.delete(f"{path}/web", dryRun="All")))
        c.see(f"{plural} orphaning", verdict(c.delete(f"{path}/web", {"orphanDependents": True}, dryRun="All")))


def scenario_apps(c):
    def rolling(unavailable, surge):
        return {"rollingUpdate": {"maxUnavailable": unavailable, "maxSurge": surge}}

    for bounds in ((0, 0), ("0%", "0%"), ("00%", 0), ("a", 0), ("1", "0"), (1, 1), ("101%", "101%"), (-1, -1)):
        for plural, key in (("deployments", "strategy"), ("daemonsets", "updateStrategy")):
            reply = try_create(c, c.path("apps/v1", plural), spec={**SELECTED, key: rolling(*bounds)})
            c.see(f"{plural} {bounds}", verdict(reply))
    mounted = template({"volumeMounts": [{"name": "data", "mountPath": "/data"}]})
    for label, spec in {
        "claim": {"template": mounted, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}]},
        "no claim": {"template": mounted},
        "claim twice": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}] * 2},
        "endless history": {"revisionHistoryLimit": -1},
        "bad selector and policy": {"selector": {"matchLabels": {"a": " "}}, "template": ONCE},
        "gated bound": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": 0}}},
    }.items():
        c.see(label, verdict(try_create(c, c.path("apps/v1", "statefulsets"), spec=SELECTED | spec)))
    for data in (None, {}, [], "a", 1):
        c.see(f"revision of {data}", verdict(try_create(c, c.path("apps/v1", "controllerrevisions"), data=data)))


def scenario_job_specs(c):
    def succeeding(**rule):
        return INDEXED | {"successPolicy": {"rules": [rule]}}

    huge, per_index = INDEXED | {"completions": 100_001}, {"backoffLimitPerIndex": 1}
    ignore = {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [1]}}
    texts = ("", "1-1", "2,1", "0-2,2", "1-2-3", "5", "0-5", "a", "1,", "-1", "+1,02", " 1", "9" * 30)
    for label, spec in {
        "huge": huge | {"parallelism": 10_001},
        "huge with a limit per index": huge | per_index | {"parallelism": 10_001},
        "huge with many failures": huge | per_index | {"maxFailedIndexes": 100_001},
        "indexed with parallelism alone": {"completionMode": "Indexed", "parallelism": 2},
        "per index on failure": INDEXED | per_index | {"template": template(restartPolicy="OnFailure")},
        "failure policy on failure": {
            "podFailurePolicy": {"rules": []},
            "template": template(restartPolicy="OnFailure"),
        },
        "too many failure rules": {"podFailurePolicy": {"rules": [ignore] * 21}},
        "early replacement": {"podFailurePolicy": {"rules": [ignore]}, "podReplacementPolicy": "TerminatingOrFailed"},
        "success without indexes": {"successPolicy": {"rules": [{"succeededCount": 1}]}},
        "more successes than indexes": succeeding(succeededIndexes="0,2-3", succeededCount=6),
        **{f"succeeding {text!r}": succeeding(succeededIndexes=text) for text in texts},
        "own selector": {"selector": {"matchLabels": LABELS}},
        "own name label": {"template": ONCE | {"metadata": {"labels": {"job-name": "other"}}}},
        "manual without a selector": {"manualSelector": True},
        "manual and empty": {"manualSelector": True, "selector": {}},
    }.items():
        c.see(label, verdict(try_create(c, jobs(c), spec=UNMANAGED | spec)))
    c.see("long host name", verdict(try_create(c, jobs(c), "a" * 62, spec=UNMANAGED | INDEXED)))


def scenario_job_updates(c):
    def pods(**spec):
        return {"template": {"spec": spec}}

    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}
    changes = {
        "placement": pods(
            nodeSelector={"a": "b"}, tolerations=[{"operator": "Exists"}], schedulingGates=[{"name": "a"}]
        ),
        "node affinity": pods(affinity={"nodeAffinity": preferred}),
        "pod affinity": pods(affinity={"podAffinity": {}}),
        "metadata": {"template": {"metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}}}},
        "host name": pods(hostname="a"),
        "resumed and placed": {"suspend": False, **pods(nodeSelector={"a": "b"})},
        "completions": {"completions": 3},
        "in tandem": {"completions": 3, "parallelism": 3},
        "limits": {"backoffLimit": 1, "activeDeadlineSeconds": 1, "ttlSecondsAfterFinished": 1},
    }
    c.patch(f"{job(c, 'started', suspend=True)}/status", {"status": {"startTime": EARLY}})
    job(c, "waiting", suspend=True)
    job(c, "indexed", **INDEXED)
    for name in ("started", "waiting", "indexed"):
        see_patches(c, name, jobs(c, name), under("spec", changes))


def scenario_job_status(c):
    won, lost = true("SuccessCriteriaMet", "Complete"), true("FailureTarget", "Failed")
    times = {"startTime": EARLY, "completionTime": LATE}
    changes = {
        "complete": won | times,
        "complete at once": true("Complete") | times,
        "complete without times": won,
        "complete before the start": won | {"startTime": LATE, "completionTime": EARLY},
        "failed": lost | {"startTime": EARLY},
        "failed at once": true("Failed") | times,
        "everything": true("SuccessCriteriaMet", "Complete", "FailureTarget", "Failed") | times,
        "both interim": true("SuccessCriteriaMet", "FailureTarget"),
        "pods left": lost | {"active": 1, "terminating": 1, "uncountedTerminatedPods": {"failed": ["a"]}},
        "none left": lost | {"startTime": EARLY, "uncountedTerminatedPods": {}},
        "more ready than active": {"ready": 1},
        "indexes": {"completedIndexes": "0-2", "failedIndexes": "3"},
        "indexes overlap": {"completedIndexes": "0,2-4", "failedIndexes": "1,3"},
        "indexes too large": {"completedIndexes": "7", "failedIndexes": "7"},
        "no failed indexes": {"failedIndexes": ""},
    }
    job(c, "plain")
    job(c, "indexed", backoffLimitPerIndex=1, **INDEXED)
    job(c, "empty", completions=0, parallelism=1, suspend=True)
    for name in ("plain", "indexed", "empty"):
        see_patches(c, name, jobs(c, name, "status"), under("status", changes))
    undone = {
        "conditions": {"conditions": None},
        "counts": {"succeeded": 1, "failed": 1},
        "start moved": {"startTime": "2001-01-01T00:00:00Z"},
        "no times": {"startTime": None, "completionTime": None},
        "end moved": {"completionTime": "2002-01-01T00:00:00Z"},
    }
    for name, status in {"plain": won | times, "indexed": changes["failed"], "empty": {"startTime": EARLY}}.items():
        c.patch(jobs(c, name, "status"), {"status": status | {"succeeded": 2, "failed": 2}})
        see_patches(c, f"{name}, later", jobs(c, name, "status"), under("status", undone))
    path = f"{job(c, 'resumed')}/status"
    c.patch(path, {"status": true("Suspended") | {"startTime": EARLY}})
    resumed = {"conditions": [{"type": "Suspended", "status": "False"}]}
    changes = {
        "still suspended": {"startTime": LATE},
        "restarted": resumed | {"startTime": LATE},
        "no start": resumed | {"startTime": None},
        "no condition": {"conditions": None, "startTime": LATE},
    }
    see_patches(c, "resumed", path, under("status", changes))
    c.see(
        "selected",
        [item["metadata"]["name"] for item in c.get(jobs(c), fieldSelector="status.successful=2").body["items"]],
    )


def scenario_job_rows(c):
    for name, (spec, status) in {
        "queue": ({"parallelism": 3}, {"succeeded": 1}),
        "single": ({"parallelism": 1}, true("Suspended")),
        "failing": ({}, true("FailureTarget", "Suspended")),
        "finishing": ({}, true("SuccessCriteriaMet")),
        "done": (INDEXED, true("SuccessCriteriaMet", "Complete") | {"startTime": EARLY, "completionTime": LATE}),
    }.items():
        c.patch(
            f"{job(c, name, manualSelector=True, selector={'matchLabels': LABELS}, **spec)}/status", {"status": status}
        )
    c.see("rows", cells(c, jobs(c)))


def scenario_schedules(c):
    def see(label, **spec):
        reply = try_create(c, c.path("batch/v1", "cronjobs"), spec=SPECS["batch/v1", "cronjobs"] | spec)
        c.see(label, verdict(reply))

    minutes = ("60", "5-1", "*/0", "*/-1", "1/2/3", "1-2-3", "*-5", "1,,2", ",", "5/15", "+1", "-1", "a", "?", "9" * 19)
    for schedule in (
        *(f"{minute} * * * *" for minute in (*minutes, "0" * 30, "1-", "/2", "٣")),
        *("0 0 0 * *", "0 0 30 2 *", "0 0 * JAN-dec sun", "0 0 * * 7", "0 0 L * *", "0 0 * * 1#2", "0 24 * * *"),
        *(" ", "* * * *", "* * * * * *", " 0\t0 * *  * ", "0\x1c0 * * *", "@reboot", "@Daily", " @daily", "@midnight"),
        *(
            f"@every {duration}"
            for duration in ("1h30m", "0", "-1s", "1", "1d", "1h30", "", "h", "1.5μs", "9999999h", ".s")
        ),
        *("TZ=UTC 0 0 * * *", "CRON_TZ=Mars/Base @daily", "TZ= @daily", "0 0 * * TZ"),
    ):
        see(repr(schedule), schedule=schedule)
    for zone in ("UTC", "Etc/GMT+5", "", "Local", "local", "europe/paris", "Europe", "/UTC", "../UTC", "a..b", "-a"):
        see(f"in {zone!r}", timeZone=zone)
    see("in two zones", timeZone="UTC", schedule="TZ=UTC @daily")


def scenario_volume_replaced_by_a_claim(c):
    claims = [{"metadata": {"name": "data"}, "spec": CLAIM}]
    for source in ("ephemeral", "projected", "secret"):
        spec = {
            **SELECTED,
            "template": template(volumes=[{"name": "data", source: {}}]),
            "volumeClaimTemplates": claims,
        }
        c.see(source, verdict(try_create(c, c.path("apps/v1", "statefulsets"), spec=spec)))
