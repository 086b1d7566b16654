"""An operator that runs in a pod, and registers its webhooks through its own Service."""

import kopf


class ServiceServer(kopf.WebhookServer):
    async def __call__(self, handler):
        async for config in super().__call__(handler):
            yield {"caBundle": config["caBundle"], "service": {"namespace": "greeter", "name": "greeter", "port": 443}}


@kopf.on.startup()
def configure(settings, **_):
    files = {"certfile": "/tls/tls.crt", "pkeyfile": "/tls/tls.key", "cafile": "/tls/tls.crt"}
    settings.admission.server = ServiceServer(addr="0.0.0.0", port=9443, **files)
    settings.admission.managed = "greeter.example.com"


@kopf.on.mutate("greetings", operations=["CREATE"])
def default(spec, patch, **_):
    patch.spec["word"] = spec.get("word", "Hello")


@kopf.on.validate("greetings", operations=["CREATE"])
def check(spec, **_):
    if not spec.get("to"):
        raise kopf.AdmissionError("a greeting needs someone to greet")


@kopf.on.create("greetings")
def greet(spec, **_):
    return f"{spec['word']}, {spec['to']}"


@kopf.on.delete("greetings")
def part(spec, logger, **_):
    logger.info("Goodbye, %s", spec["to"])
