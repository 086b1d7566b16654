"""The health endpoints. A store that cannot be written makes the server unready, but a restart would not help."""

from __future__ import annotations

from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._storage.store import Store

ENDPOINTS = ("healthz", "livez", "readyz")


def health(store: Store, request: HttpRequest, endpoint: str, check: str = "") -> HttpResponse | None:
    # The store's check has the name that Kubernetes gives it, whatever the backend.
    checks = {"ping": True, "etcd": endpoint == "livez" or not store.health_error}
    if check:
        if check not in checks:
            return None
        checks = {check: checks[check]}
    excluded, lines, has_passed = request.query.get("exclude", ()), "", True
    for name, is_healthy in checks.items():
        if name in excluded:
            lines += f"[+]{name} excluded: ok\n"
        else:
            # Anyone may ask, so the cause is only logged.
            lines += f"[+]{name} ok\n" if is_healthy else f"[-]{name} failed: reason withheld\n"
            has_passed &= is_healthy
    if not has_passed:
        return HttpResponse.of_text(f"{lines}{endpoint} check failed\n", 500)
    return HttpResponse.of_text(
        f"{lines}{endpoint} check passed\n" if "verbose" in request.query and not check else "ok"
    )
