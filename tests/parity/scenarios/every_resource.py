"""What differs from one resource to the next in the generic verbs, for each one that discovery lists."""

import base64

TABLE = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}
REQUEST = b"""-----BEGIN CERTIFICATE REQUEST-----
MIGLMD8CAQAwDDEKMAgGA1UEAwwBYTAqMAUGAytlcAMhALOq7GxonqtiVhNvZdEV
L6/4GOMfawIMrcZY9MQZZ4LUoAAwBQYDK2VwA0EAwWkzmUHO89DemtYsRx+kJRHL
EJzkt7d4CJUW2KL9Wl7wJkErFKEsv842m89Sy3+FPz7G9twfpSg9k3gKjBKQDg==
-----END CERTIFICATE REQUEST-----
"""
LABELS = {"app": "a"}
POD = {"containers": [{"name": "main", "image": "example.com/a:1"}], "schedulerName": "none"}
TEMPLATE = {"metadata": {"labels": LABELS}, "spec": POD}
NO_REPLICAS = {"spec": {"replicas": 0, "selector": {"matchLabels": LABELS}, "template": TEMPLATE}}
JOB = {"suspend": True, "template": {"spec": {**POD, "restartPolicy": "Never"}}}
BINDING = {"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "nothing"}}
VOLUME = {"accessModes": ["ReadWriteOnce"], "storageClassName": "unused"}
NO_MATCH = {"apiGroups": ["unused.example.com"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["a"]}


def least_content(c):
    """By kind, the least that is valid and that touches nothing else. A kind that is not here needs only a name."""
    domain = f"{c.ns}.example.com"
    prefix = f"fd00:{int(c.ns[1:5], 16) | 0x1000:x}:{int(c.ns[5:9], 16) | 0x1000:x}::"
    subject = {"kind": "Pod", "namespace": c.ns, "name": "a"}
    version = {"name": "v1", "served": False, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    return {
        "APIService": {
            "metadata": {"name": f"v1.{domain}"},
            "spec": {"group": domain, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1},
        },
        "CSIDriver": {"spec": {}},
        "CSINode": {"spec": {"drivers": []}},
        "CSIStorageCapacity": {"storageClassName": "unused"},
        "CertificateSigningRequest": {
            "spec": {"request": base64.b64encode(REQUEST).decode(), "signerName": f"{domain}/a", "usages": ["any"]}
        },
        "ClusterRoleBinding": BINDING,
        "ControllerRevision": {"data": {}, "revision": 1},
        "CronJob": {"spec": {"schedule": "@yearly", "suspend": True, "jobTemplate": {"spec": JOB}}},
        "CustomResourceDefinition": {
            "metadata": {"name": f"things.{domain}"},
            "spec": {
                "group": domain,
                "scope": "Cluster",
                "names": {"plural": "things", "kind": "Thing"},
                "versions": [version],
            },
        },
        "DaemonSet": {
            "spec": {
                "selector": {"matchLabels": LABELS},
                "template": {**TEMPLATE, "spec": {**POD, "nodeSelector": {domain: "none"}}},
            }
        },
        "Deployment": NO_REPLICAS,
        "EndpointSlice": {"addressType": "IPv4", "endpoints": []},
        "Event": {
            **dict.fromkeys(("involvedObject", "regarding"), subject),
            **dict.fromkeys(("reportingComponent", "reportingController", "reportingInstance"), "a"),
            "eventTime": "2001-02-03T04:05:06.000000Z",
            "action": "Try",
            "reason": "Tried",
            "type": "Normal",
        },
        "FlowSchema": {"spec": {"priorityLevelConfiguration": {"name": "catch-all"}}},
        "HorizontalPodAutoscaler": {
            "spec": {"maxReplicas": 1, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}}
        },
        "IPAddress": {"metadata": {"name": f"{prefix}1"}, "spec": {"parentRef": {"resource": "things", "name": "a"}}},
        "Ingress": {"spec": {"rules": [{"host": domain}]}},
        "IngressClass": {"spec": {"controller": f"{domain}/a"}},
        "Job": {"spec": JOB},
        "Namespace": {"metadata": {"name": f"{c.ns}-other"}},
        "Node": {"spec": {"taints": [{"key": domain, "effect": "NoExecute"}], "unschedulable": True}},
        "PersistentVolume": {"spec": {**VOLUME, "capacity": {"storage": "1"}, "hostPath": {"path": "/unused"}}},
        "PersistentVolumeClaim": {"spec": {**VOLUME, "resources": {"requests": {"storage": "1Gi"}}}},
        "Pod": {"spec": POD},
        "PodTemplate": {"template": TEMPLATE},
        "PriorityLevelConfiguration": {"spec": {"type": "Limited", "limited": {"limitResponse": {"type": "Reject"}}}},
        "ReplicaSet": NO_REPLICAS,
        "ReplicationController": {"spec": {"replicas": 0, "template": TEMPLATE}},
        "ResourceSlice": {"spec": {"driver": domain, "allNodes": True, "pool": {"name": "a", "resourceSliceCount": 1}}},
        "RoleBinding": BINDING,
        "RuntimeClass": {"handler": "a"},
        "Service": {"spec": {"type": "ExternalName", "externalName": domain}},
        "ServiceCIDR": {"spec": {"cidrs": [f"{prefix}100/120"]}},
        "StatefulSet": NO_REPLICAS,
        "StorageClass": {"provisioner": f"{domain}/a"},
        "ValidatingAdmissionPolicy": {
            "spec": {"matchConstraints": {"resourceRules": [NO_MATCH]}, "validations": [{"expression": "true"}]}
        },
        "ValidatingAdmissionPolicyBinding": {"spec": {"policyName": "unused", "validationActions": ["Audit"]}},
        "VolumeAttachment": {"spec": {"attacher": domain, "nodeName": "a", "source": {"persistentVolumeName": "a"}}},
        "VolumeAttributesClass": {"driverName": domain, "parameters": {"a": "b"}},
    }


def resources(c, verb):
    """The API version, discovery entry and path of each built-in resource that has this verb."""
    groups = [group for group in c.get("/apis").body["groups"] if "." not in group["name"].removesuffix(".k8s.io")]
    # An add-on serves this group, and the reference has none.
    groups = [group for group in groups if group["name"] != "metrics.k8s.io"]
    groups += [c.get(f"/apis/{name}.k8s.io").body for name in ("rbac.authorization", "flowcontrol.apiserver")]
    for api_version in ["v1", *sorted(version["groupVersion"] for group in groups for version in group["versions"])]:
        root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        for entry in c.get(root).body["resources"]:
            if "/" not in entry["name"] and verb in entry["verbs"]:
                path = c.path(api_version, entry["name"]) if entry["namespaced"] else f"{root}/{entry['name']}"
                yield api_version, entry, path


def scenario_columns(c):
    for api_version, entry, path in resources(c, "list"):
        columns = c.call("GET", path, headers=TABLE, fieldSelector="metadata.name=none").body["columnDefinitions"]
        c.see(
            f"{api_version} {entry['name']}",
            ["{name}|{type}|{format}|{priority}".format(**column) for column in columns],
        )


def scenario_verbs(c):
    content = least_content(c)
    for api_version, entry, path in resources(c, "update"):
        name = f"{c.ns}-{api_version.replace('/', '-').replace('.', '-')}"
        obj = {"apiVersion": api_version, "kind": entry["kind"], "metadata": {"name": name}}
        obj |= content.get(entry["kind"], {})
        own = f"{path}/{obj['metadata']['name']}"
        seen = {"PUT of a new one": c.put(own, obj, dryRun="All").code}
        # One that nothing serves would break discovery for everyone.
        if entry["kind"] == "APIService":
            own = f"{path}/v1.apps"
        else:
            c.create(path, obj)
            if not entry["namespaced"]:
                c.later_delete(own)

        def unconditional_update():
            stored = c.get(own).body
            del stored["metadata"]["resourceVersion"]
            return (code := c.put(own, stored, dryRun="All").code) != 409 and code

        seen["PUT without a version"] = c.until(unconditional_update)
        deleted = c.delete(own, dryRun="All")
        seen["DELETE"] = f"{deleted.code} {deleted.body['kind']}"
        orphaned = c.delete(own, dryRun="All", propagationPolicy="Orphan").body
        seen["can orphan"] = "orphan" in orphaned["metadata"].get("finalizers", [])
        c.see(f"{api_version} {entry['name']}", seen)
