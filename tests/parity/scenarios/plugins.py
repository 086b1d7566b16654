"""The smaller admission plugins."""

import base64

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from tests.parity.scenarios.admission import pod, try_pod
from tests.parity.scenarios.quotas import claim, verdict
from tests.parity.scenarios.rbac import MERGE, grant_everywhere, rule

REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
FROM_SECRET = {"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "other", "key": "a"}}}]}


def create_global(c, collection, **fields):
    c.later_delete(f"{collection}/{c.ns}")
    return c.create(collection, {"metadata": {"name": c.ns}, **fields})


def scenario_token_mounts(c):
    def mounted(reply):
        spec = reply.body["spec"]
        return [
            spec.get("volumes"),
            *(container.get("volumeMounts") for container in spec.get("initContainers", []) + spec["containers"]),
        ]

    own = {"volumeMounts": [{"name": "own", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]}
    c.see("own mount", mounted(try_pod(c, own, volumes=[{"name": "own"}])))
    c.see("some", mounted(try_pod(c, own, volumes=[{"name": "own"}], initContainers=[{"name": "a", "image": "a"}])))
    c.see("own volume", mounted(try_pod(c, volumes=[{"name": "kube-api-access-a"}])))


def scenario_mountable_secrets(c):
    metadata = {"name": "robot", "annotations": {"kubernetes.io/enforce-mountable-secrets": "true"}}
    c.see(
        "account",
        c.post(c.path("v1", "serviceaccounts"), {"metadata": metadata, "secrets": [{"name": "own", "kind": "A"}]}),
    )
    c.until(lambda: try_pod(c, serviceAccountName="robot").code == 201)
    for name, (container, spec) in {
        "listed": (None, {"volumes": [{"name": "a", "secret": {"secretName": "own"}}]}),
        "volume": (None, {"volumes": [{"name": "a", "secret": {"secretName": "other"}}]}),
        "variable": (FROM_SECRET, {}),
        "source": (None, {"initContainers": [{"name": "a", "image": "a", "envFrom": [{"secretRef": {"name": "b"}}]}]}),
        "pull": (None, {"imagePullSecrets": [{"name": "own"}]}),
    }.items():
        c.see(name, verdict(try_pod(c, container, serviceAccountName="robot", **spec)))


def scenario_mirror_pods(c):
    projected = [{"name": "a", "projected": {"sources": [{"serviceAccountToken": {"path": "a"}}]}}]
    for name, body in {
        "plain": pod(nodeName="a"),
        "account": pod(nodeName="a", serviceAccountName="default"),
        "secret": pod(FROM_SECRET, nodeName="a"),
        "token": pod(nodeName="a", volumes=projected),
    }.items():
        body["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "a"}
        reply = c.post(c.path("v1", "pods"), body, dryRun="All")
        c.see(name, reply.body.get("message") or sorted(reply.body["spec"]))


def scenario_tolerations(c):
    for name, toleration in {
        "everything": {"operator": "Exists"},
        "one": {"key": "node.kubernetes.io/unreachable", "operator": "Exists"},
        "another effect": {"operator": "Exists", "effect": "NoSchedule"},
    }.items():
        c.see(name, try_pod(c, tolerations=[toleration]).body["spec"]["tolerations"])
    c.see("policy without a class", verdict(try_pod(c, preemptionPolicy="Never")))
    node = {"metadata": {"name": c.ns}, "spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}
    c.see("a new node", c.post("/api/v1/nodes", node, dryRun="All").body["spec"])


def scenario_runtime_class(c):
    c.see("missing", verdict(try_pod(c, runtimeClassName=c.ns)))
    c.see("overhead alone", verdict(try_pod(c, overhead={"cpu": "1"})))
    scheduling = {"nodeSelector": {"a": "1"}, "tolerations": [{"key": "a", "operator": "Exists"}]}
    overhead = {"podFixed": {"cpu": "250m"}}
    create_global(c, "/apis/node.k8s.io/v1/runtimeclasses", handler="a", overhead=overhead, scheduling=scheduling)
    c.until(lambda: try_pod(c, runtimeClassName=c.ns).code == 201)
    own = {"nodeSelector": {"b": "2"}, "tolerations": [{"key": "a", "value": "1"}, {"key": "b", "value": "1"}]}
    spec = try_pod(c, runtimeClassName=c.ns, **own).body["spec"]
    c.see("merged", [spec[key] for key in ("overhead", "nodeSelector", "tolerations")])
    c.see("same overhead", verdict(try_pod(c, runtimeClassName=c.ns, overhead={"cpu": "0.25"})))
    c.see("other overhead", verdict(try_pod(c, runtimeClassName=c.ns, overhead={"cpu": "1"})))
    c.see("other node", verdict(try_pod(c, runtimeClassName=c.ns, nodeSelector={"a": "2"})))


def scenario_growing_a_claim(c):
    classes, path = "/apis/storage.k8s.io/v1/storageclasses", c.path("v1", "persistentvolumeclaims", "a")
    create_global(c, classes, provisioner="example.com/none", volumeBindingMode="WaitForFirstConsumer")
    made = claim("a", "1Gi", storageClassName=c.ns)
    c.see("protected", c.create(c.path("v1", "persistentvolumeclaims"), made)["metadata"]["finalizers"])
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/a"},
        "storageClassName": c.ns,
        "claimRef": {"namespace": c.ns, "name": "a"},
    }
    c.see("protected volume", create_global(c, "/api/v1/persistentvolumes", spec=volume)["metadata"]["finalizers"])
    c.until(lambda: c.get(path).body["status"]["phase"] == "Bound", 60)

    def grow():
        return c.patch(path, {"spec": {"resources": {"requests": {"storage": "2Gi"}}}}, dryRun="All")

    c.see("fixed class", verdict(grow()))
    c.patch(f"{classes}/{c.ns}", {"allowVolumeExpansion": True})
    c.until(lambda: grow().code == 200)


def certificate_request(organization, signer):
    subject = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, organization)])
    signed = x509.CertificateSigningRequestBuilder(subject).sign(ec.generate_private_key(ec.SECP256R1()), SHA256())
    pem = base64.b64encode(signed.public_bytes(Encoding.PEM)).decode()
    return {"request": pem, "signerName": signer, "usages": ["client auth"]}


def scenario_certificates(c):
    spec = certificate_request("system:masters", "kubernetes.io/kube-apiserver-client")
    c.see("masters", verdict(c.post(REQUESTS, {"metadata": {"name": c.ns}, "spec": spec}, dryRun="All")))
    create_global(c, REQUESTS, spec=certificate_request("staff", "example.com/a"))
    group = "certificates.k8s.io"
    user = grant_everywhere(
        c,
        rule("patch", "certificatesigningrequests/approval certificatesigningrequests/status", group),
        rule("approve", "signers", group, resourceNames=["example.com/*"]),
        rule("sign", "signers", group, resourceNames=["example.com/b"]),
    )
    for name, subresource, patch in (
        ("approve", "approval", {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}),
        ("touch", "status", {"metadata": {"labels": {"a": "b"}}}),
        ("fail", "status", {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}),
    ):
        c.see(name, verdict(c.call("PATCH", f"{REQUESTS}/{c.ns}/{subresource}", patch, user | MERGE, dryRun="All")))


def scenario_names_that_cannot_be_looked_up(c):
    for name in ("", "a/b", ".."):
        c.see(f"runtime class {name}", try_pod(c, runtimeClassName=name))
    c.see("account", try_pod(c, serviceAccountName="a%b"))
