"""Waits for the controllers' caches, where a scenario depends on the order in which they see two kinds."""

NOBODY = {"apiVersion": "v1", "kind": "Namespace", "name": "nobody", "uid": "00000000-0000-0000-0000-000000000000"}
POD_SPEC = {"schedulerName": "manual", "containers": [{"name": "main", "image": "litter:1"}]}


def caches_catch_up(c, *plurals):
    """Makes an orphan and waits until it is collected. By then, every earlier write of its kind has been seen."""
    name, labels = f"{c.ns}-litter", {"litter": "yes"}
    template = {"metadata": {"labels": labels}, "spec": {**POD_SPEC, "nodeSelector": labels}}
    workload = {"selector": {"matchLabels": labels}, "template": template}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}
    kinds = {
        "configmaps": (c.path("v1", "configmaps"), {}),
        "pods": (c.path("v1", "pods"), {"spec": POD_SPEC}),
        "controllerrevisions": (c.path("apps/v1", "controllerrevisions"), {"data": {}}),
        "replicasets": (c.path("apps/v1", "replicasets"), {"spec": {**workload, "replicas": 0}}),
        "daemonsets": (c.path("apps/v1", "daemonsets"), {"spec": workload}),
        "nodes": ("/api/v1/nodes", {"spec": {"taints": [{"key": name, "effect": "NoSchedule"}]}}),
        "storageclasses": ("/apis/storage.k8s.io/v1/storageclasses", {"provisioner": "litter.example.com"}),
        "persistentvolumeclaims": (
            c.path("v1", "persistentvolumeclaims"),
            {"spec": {**claim, "storageClassName": name}},
        ),
        "persistentvolumes": (
            "/api/v1/persistentvolumes",
            {
                "spec": {
                    "capacity": {"storage": "1"},
                    "accessModes": ["ReadWriteOnce"],
                    "storageClassName": name,
                    "hostPath": {"path": "/litter"},
                }
            },
        ),
    }
    for path, content in map(kinds.get, plurals):
        c.create(path, {"metadata": {"name": name, "ownerReferences": [NOBODY]}, **content})
        c.gone(f"{path}/{name}")
