"""Which logins an image is pulled with."""

import base64
import json
import os

import pytest

from kubeling._helpers.image_reference import parse_image_reference
from kubeling._oci.images.credentials import RegistryLogin, credentials_for, docker_logins
from kubeling._oci.images.errors import ImageError


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def secret(auths):
    data = {".dockerconfigjson": encoded(json.dumps({"auths": auths}))}
    return {"type": "kubernetes.io/dockerconfigjson", "data": data}


@pytest.mark.parametrize(
    ("key", "image", "matches"),
    [
        ("a.test", "a.test/app", True),
        ("https://a.test/v2/", "a.test/app", True),
        ("a.test/team", "a.test/team/app", True),
        ("a.test/team", "a.test/other/app", False),
        ("a.test", "a.test:5000/app", False),
        ("a.test", "a.test.other.test/app", False),
        ("*.a.test", "eu.a.test/app", True),
        ("*.a.test", "a.test/app", False),
        ("*.test", "eu.a.test/app", False),
        ("eu-*.test:5000", "eu-1.test:5000/app", True),
        ("[::1]:5000", "[::1]:5000/app", True),
        ("https://index.docker.io/v1/", "busybox", True),
        ("docker.io", "team/app", True),
        ("https://index.docker.io/v1/", "a.test/app", False),
    ],
)
def test_a_key_is_for_a_host_and_a_path(key, image, matches):
    assert bool(credentials_for(image, [secret({key: {"username": "u", "password": "p"}})])) == matches


def test_every_form_of_secret_counts_and_the_most_specific_key_comes_first():
    old = {"type": "kubernetes.io/dockercfg", "data": {".dockercfg": encoded('{"a.test": {"auth": "b2xkOnA"}}')}}
    secrets = [
        secret({"a.test": {"Username": "first", "Password": "p"}}),
        old,
        secret({"a.test/team": {"auth": encoded("team:with:colon"), "username": "ignored"}}),
        secret({"a.test": {"username": "opaque"}}) | {"type": "Opaque"},
    ]
    expected = [RegistryLogin("team", "with:colon"), RegistryLogin("first", "p"), RegistryLogin("old", "p")]
    assert credentials_for("a.test/team/app", secrets) == expected


@pytest.mark.parametrize("entry", [{"auth": encoded("hidden")}, {"auth": "hidden!"}, "hidden", {"auth": "hiddené"}])
def test_a_malformed_secret_is_refused_and_not_quoted(entry):
    with pytest.raises(ImageError, match="a pull secret is not valid") as caught:
        credentials_for("a.test/app", [secret({"a.test": entry})])
    assert "hidden" not in str(caught.value)


def test_what_docker_login_saved(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def logins(host):
        return docker_logins(parse_image_reference(f"{host}/app"))

    assert logins("a.test") == []
    (tmp_path / "docker-credential-test").write_text(
        '#!/bin/sh\n[ "$(cat)" = b.test ] && echo \'{"Username": "b", "Secret": "s"}\' && exit\n'
        "echo credentials not found in native keychain; exit 1"
    )
    (tmp_path / "docker-credential-test").chmod(0o755)
    auths = {"a.test": {"auth": encoded("a:p")}, "b.test": {}, "c.test": {"identitytoken": "t"}}
    config = {"auths": auths, "credsStore": "test", "credHelpers": {"d.test": "absent-in-tests"}}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    expected = [[RegistryLogin("a", "p")], [RegistryLogin("b", "s")], [RegistryLogin("", "t")], []]
    assert [logins(f"{name}.test") for name in "abce"] == expected
    with pytest.raises(ImageError, match="cannot run docker-credential-absent-in-tests"):
        logins("d.test")
