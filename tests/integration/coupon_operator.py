"""An ordinary kopf operator, which knows nothing of Kubeling."""

import os
from pathlib import Path

import kopf


@kopf.on.startup()
def configure(settings, **_):
    folder = Path(os.environ["CERTIFICATES"])
    files = {"certfile": folder / "tls.crt", "pkeyfile": folder / "tls.key", "cafile": folder / "tls.crt"}
    settings.admission.server = kopf.WebhookServer(addr="127.0.0.1", host="127.0.0.1", **files)
    settings.admission.managed = "coupons.example.com"


@kopf.on.mutate("coupons", operations=["CREATE"])
def code(body, patch, **_):
    patch.spec["code"] = body["metadata"]["name"].upper()


@kopf.on.validate("coupons", operations=["CREATE"])
def generosity(spec, **_):
    if spec["percent"] > 50:
        raise kopf.AdmissionError("that is too generous", code=403)


@kopf.on.create("coupons")
def issue(spec, **_):
    return spec["code"]


@kopf.on.delete("coupons")
def withdraw(spec, **_):
    if spec["percent"]:
        raise kopf.TemporaryError("it still has a value", delay=0.2)
