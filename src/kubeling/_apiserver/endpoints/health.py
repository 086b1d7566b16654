"""The health endpoints. A store that cannot be written makes the server unready, but a restart would not help."""

from __future__ import annotations

from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._storage.store import Store

ENDPOINTS = ("healthz", "livez", "readyz")


def health(store: Store, request: HttpRequest, endpoint: str, only: str = "") -> HttpResponse | None:
    # The store's check has the name that Kubernetes gives it, whatever the backend.
    checks = {"ping": True, "etcd": endpoint == "livez" or not store.health_error}
    if only:
        if only not in checks:
            return None
        checks = {only: checks[only]}
    excluded, lines, has_passed = request.query.get("exclude", ()), "", True
    for name, is_well in checks.items():
        if name in excluded:
            lines += f"[+]{name} excluded: ok\n"
        else:
            # Anyone may ask, so the cause goes only to the log.
            lines += f"[+]{name} ok\n" if is_well else f"[-]{name} failed: reason withheld\n"
            has_passed &= is_well
    if not has_passed:
        return HttpResponse.of_text(f"{lines}{endpoint} check failed\n", 500)
    return HttpResponse.of_text(
        f"{lines}{endpoint} check passed\n" if "verbose" in request.query and not only else "ok"
    )
