"""Which cgroup is Kubeling's to manage, and what it writes there. test_pods.py tries limits where one is delegated."""

import pytest

from kubeling._oci.cgroups import cgroup_settings, delegated_cgroup

OF_A_USER = "user.slice/user-1000.slice/user@1000.service/app.slice"


@pytest.mark.parametrize(
    ("path", "controllers", "found"),
    [
        (f"{OF_A_USER}/user.scope", "cpu memory pids", f"{OF_A_USER}/user.scope"),
        (f"{OF_A_USER}/user.scope/kubeling-processes", "memory", f"{OF_A_USER}/user.scope"),
        ("system.slice/system.service", "cpu memory", "system.slice/system.service"),
        (f"{OF_A_USER}/terminal.scope", "cpu memory", None),
        (f"{OF_A_USER}/system.service", "cpu memory", None),
        (f"{OF_A_USER}/user.scope", "pids", None),
        ("", "cpu memory", None),
    ],
)
def test_a_cgroup_is_used_only_if_its_own_manager_says_that_it_is_delegated(
    path, controllers, found, tmp_path, monkeypatch
):
    (folder := tmp_path / path.removesuffix("/kubeling-processes")).mkdir(parents=True, exist_ok=True)
    (folder / "cgroup.controllers").write_text(controllers)
    answers = '"--user user.scope" | "--system system.service") echo Delegate=yes ;; *) echo Delegate=no'
    (tmp_path / "systemctl").write_text(f'#!/bin/sh\ncase "$1 $5" in {answers} ;; esac')
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert delegated_cgroup(f"4:memory:/other\n0::/{path}\n", tmp_path) == (found and tmp_path / found)


@pytest.mark.parametrize(
    ("of_pod", "resources", "expected"),
    [
        ({}, {}, ["max", "max 100000", "1"]),
        ({}, {"limits": {"memory": "1Mi", "cpu": "1.5"}, "requests": {"cpu": "1"}}, ["1048576", "150000 100000", "39"]),
        ({"limits": {"memory": "1G", "cpu": "2"}}, {"limits": {"cpu": "1m"}}, ["1000000000", "1000 100000", "1"]),
    ],
)
def test_limits_and_requests_become_settings(of_pod, resources, expected):
    settings = cgroup_settings({"spec": {"resources": of_pod}}, {"resources": resources})
    assert [settings[name] for name in ("memory.max", "cpu.max", "cpu.weight")] == expected
