"""ServiceAccount tokens: asked for, bound to objects, reviewed, and kept in Secrets."""

import base64
import json

from tests.parity.scenarios.admission import create, pod

REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
ACCOUNT_NAME = "kubernetes.io/service-account.name"


def request(c, account="default", metadata=None, **spec):
    reply = c.post(c.path("v1", "serviceaccounts", account, "token"), {"metadata": metadata, "spec": spec})
    if reply.code == 201:
        c.alias(reply.body["status"]["token"], "$TOKEN")
    return reply


def token_for(c, account="default", **spec):
    return request(c, account, **spec).body["status"]["token"]


def claims_of(token):
    """With times counted from when it was issued."""
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    issued = claims.get("iat")
    for holder in (claims, claims.get("kubernetes.io", {})):
        holder |= {key: holder[key] - issued for key in ("iat", "nbf", "exp", "warnafter") if key in holder}
    return claims


def reviewed(c, token, **spec):
    return c.post(REVIEWS, {"spec": {"token": token, **spec}}).body["status"]


def used(c, token):
    return c.call("POST", WHO_AM_I, {}, {"Authorization": f"Bearer {token}"})


def scenario_request_and_review(c):
    reply = request(c)
    token = reply.body["status"]["token"]
    c.see("request", reply)
    c.see("claims", claims_of(token))
    c.see("review", c.post(REVIEWS, {"spec": {"token": token}}))
    c.see("use", used(c, token))
    c.see("no rights", c.call("GET", c.path("v1", "pods"), headers={"Authorization": f"Bearer {token}"}))
    other = token_for(c, audiences=["vault", "other"], expirationSeconds=600)
    c.see("other claims", claims_of(other))
    c.see("for its audience", reviewed(c, other, audiences=["more", "vault"]))
    c.see("for the server", reviewed(c, other))
    c.see("use of another's", used(c, other))
    c.see("nonsense", reviewed(c, "nonsense"))
    c.see("another signature", reviewed(c, f"{token.rpartition('.')[0]}.{other.rpartition('.')[2]}"))
    c.see("no token", c.post(REVIEWS, {"spec": {}}))


def scenario_bad_requests(c):
    c.see("no account", request(c, "none"))
    for seconds in (0, 599, 2**32 + 1):
        c.see(f"{seconds} seconds", request(c, expirationSeconds=seconds))
    c.see("another UID", request(c, metadata={"uid": "other"}))
    create(c, "v1", "secrets", "anchor")
    create(c, "v1", "serviceaccounts", "robot")
    c.create(c.path("v1", "pods"), pod())
    for label, reference in {
        "another kind": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "nothing": {},
        "no name": {"apiVersion": "v1", "kind": "Secret"},
        "missing": {"apiVersion": "v1", "kind": "Pod", "name": "none"},
        "replaced": {"apiVersion": "v1", "kind": "Secret", "name": "anchor", "uid": "other"},
        "another's pod": {"apiVersion": "v1", "kind": "Pod", "name": "web"},
    }.items():
        c.see(f"bound to {label}", request(c, "robot", boundObjectRef=reference))


def scenario_bound_tokens(c):
    """A server remembers a token that it has accepted, so those that are to fail are not shown to it before."""
    c.create(c.path("v1", "pods"), pod(nodeName=c.ns))
    to_pod = {"apiVersion": "v1", "kind": "Pod", "name": "web"}
    mounted = request(c, boundObjectRef=to_pod, expirationSeconds=3607)
    c.see("request", mounted)
    c.see("claims", claims_of(mounted.body["status"]["token"]))
    c.see("user", reviewed(c, mounted.body["status"]["token"]))

    secret, account = create(c, "v1", "secrets", "anchor"), create(c, "v1", "serviceaccounts", "robot")
    tokens = {
        "pod": token_for(c, boundObjectRef=to_pod),
        "secret": token_for(c, boundObjectRef={"kind": "Secret", "name": "anchor"}),
        "account": token_for(c, "robot"),
    }
    c.see("claims of a secret's", claims_of(tokens["secret"]))
    for path in (secret, account, c.path("v1", "pods", "web")):
        c.delete(path, gracePeriodSeconds=0)
    for label, token in tokens.items():
        c.until(lambda: "error" in reviewed(c, token))
        c.see(f"without its {label}", reviewed(c, token))
    create(c, "v1", "secrets", "anchor")
    create(c, "v1", "serviceaccounts", "robot")
    for label in ("secret", "account"):
        c.until(lambda: "UID" in reviewed(c, tokens[label])["error"])
        c.see(f"with a new {label}", reviewed(c, tokens[label]))


def scenario_secrets(c):
    def token_secret(name, account):
        metadata = {"name": name, "annotations": {ACCOUNT_NAME: account}}
        c.create(c.path("v1", "secrets"), {"metadata": metadata, "type": "kubernetes.io/service-account-token"})
        return c.path("v1", "secrets", name)

    def token_in(path):
        return base64.b64decode(c.until(lambda: c.get(path).body.get("data"))["token"]).decode()

    account = create(c, "v1", "serviceaccounts", "robot", secrets=[{"name": "listed"}, {"name": "other"}])
    kept, listed = token_secret("kept", "robot"), token_secret("listed", "robot")
    token, revoked = token_in(kept), token_in(listed)
    secret = c.get(kept).body
    c.see("secret", [secret["metadata"]["annotations"], sorted(secret["data"])])
    c.see("namespace", base64.b64decode(secret["data"]["namespace"]).decode())
    c.see("claims", claims_of(token))
    c.see("review", reviewed(c, token))
    c.see("for another audience", reviewed(c, token, audiences=["vault"]))
    c.delete(listed)
    c.until(lambda: len(c.get(account).body["secrets"]) == 1)
    c.see("revoked", reviewed(c, revoked))
    c.gone(token_secret("orphan", "none"))
    c.delete(account)
    c.gone(kept)


def scenario_openid_documents(c):
    c.see("configuration", c.get("/.well-known/openid-configuration"))
    headers = {"Authorization": f"Bearer {token_for(c)}", "Accept": "*/*"}
    (key,) = c.call("GET", "/openid/v1/jwks", headers=headers).body["keys"]
    c.see("key", key | {name: len(key[name]) for name in ("kid", "x", "y")})
