"""Default classes. They apply to a whole cluster, so record these on one that runs nothing else."""

from tests.parity.scenarios.admission import try_pod
from tests.parity.scenarios.quotas import claim, verdict


def create_class(c, collection, name, mark=None, **fields):
    c.later_delete(f"{collection}/{c.ns}-{name}")
    metadata = {"name": f"{c.ns}-{name}", "annotations": mark and {f"{mark}.kubernetes.io/is-default-class": "true"}}
    return c.post(collection, {"metadata": metadata, **fields})


def class_given(c, path, body, key, annotations=None, **spec):
    body = {"metadata": {"name": "a", "annotations": annotations}, "spec": body | spec}
    return c.post(path, body, dryRun="All").body["spec"].get(key)


def scenario_storage(c):
    def given(**more):
        return class_given(
            c, c.path("v1", "persistentvolumeclaims"), claim("a", "1Gi")["spec"], "storageClassName", **more
        )

    for name, mark in (("b", "storageclass"), ("a", "storageclass.beta"), ("0", None)):
        create_class(c, "/apis/storage.k8s.io/v1/storageclasses", name, mark, provisioner="example.com/none")
    c.until(lambda: given() == f"{c.ns}-a")
    c.see("none, on purpose", given(storageClassName=""))
    c.see("by annotation", given(annotations={"volume.beta.kubernetes.io/storage-class": "a"}))


def scenario_ingress(c):
    def given(**more):
        spec = {"defaultBackend": {"service": {"name": "a", "port": {"number": 80}}}}
        return class_given(c, c.path("networking.k8s.io/v1", "ingresses"), spec, "ingressClassName", **more)

    create_class(
        c, "/apis/networking.k8s.io/v1/ingressclasses", "a", "ingressclass", spec={"controller": "a.example/a"}
    )
    c.see("default", c.until(given))
    c.see("own", given(ingressClassName="own"))
    c.see("by annotation", given(annotations={"kubernetes.io/ingress.class": "a"}))


def scenario_priority(c):
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    create_class(c, classes, "a", value=7, globalDefault=True, preemptionPolicy="Never")
    spec = c.until(lambda: (spec := try_pod(c).body["spec"])["priority"] and spec)
    c.see("default", [spec[key] for key in ("priorityClassName", "priority", "preemptionPolicy")])
    c.see("a second", verdict(create_class(c, classes, "b", value=8, globalDefault=True)))
    c.see("an edit", verdict(c.patch(f"{classes}/{c.ns}-a", {"description": "a"})))
