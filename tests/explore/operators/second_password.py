"""Draws a password at each attempt, and stores it in two Secrets unless they exist."""

import base64
import secrets

from plain import MENDED, ensure, find, name_of, owned_by, run, set_status


def reconcile(widget):
    name, data = name_of(widget), {"password": base64.b64encode(secrets.token_hex().encode()).decode()}
    ensure("secrets", {"metadata": owned_by(widget, name=f"{name}-server"), "data": data})
    if MENDED:
        data = find(f"secrets/{name}-server")["data"]
    ensure("secrets", {"metadata": owned_by(widget, name=f"{name}-client"), "data": data})
    set_status(widget, ready=True)


run(reconcile)
