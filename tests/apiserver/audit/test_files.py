import errno
import json
import logging
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import kubeling
from kubeling._apiserver.audit.log_file import AuditLogFile
from kubeling._apiserver.audit.options import AuditOptions

HEAD = "apiVersion: audit.k8s.io/v1\nkind: Policy\n"
LINE = b"x" * (400 * 1024 - 1) + b"\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found no documents"),
        (f"{HEAD}rules: [{{level: None}}]\n---\n{HEAD}", "found 2 documents"),
        ("rules: [{level: None}]", "this is not an audit policy"),
        (HEAD.replace("v1", "v1beta1"), "it must have `apiVersion: audit.k8s.io/v1`"),
        (f"{HEAD}rules: [", "policy.yaml:"),
        (f"{HEAD}rules:", "rules: Required value"),
        (f"{HEAD}rules:\n  level: None", "rules: expected a list, got a mapping"),
        (f"{HEAD}rules:\n- level: None\n  level: Request", 'policy.yaml:5: the key "level" is repeated'),
        (f"{HEAD}rules: [{{verbs: [get]}}]", "rules[0].level: Required value"),
        (f"{HEAD}rules: [{{level: metadata}}]", 'rules[0].level: Unsupported value: "metadata": supported values'),
        (f"{HEAD}rules: [{{level: None, user: [a]}}]", 'rules[0]: unknown field "user"'),
        (f"{HEAD}rules: [{{level: None, verbs: get}}]", "rules[0].verbs: expected a list, got text"),
        (f"{HEAD}omitStages: [Sent]\nrules: [{{level: None}}]", 'omitStages[0]: Unsupported value: "Sent"'),
        (f"{HEAD}rules: [{{level: None, nonResourceURLs: [a]}}]", "must begin with a '/'"),
        (f"{HEAD}rules: [{{level: None, nonResourceURLs: [/*/a]}}]", "must be the final character"),
        (f"{HEAD}rules: [{{level: None, nonResourceURLs: [/a], namespaces: [a]}}]", "cannot apply to both"),
        (f"{HEAD}rules: [{{level: None, resources: [{{group: apps/v1}}]}}]", "rules[0].resources[0].group: Invalid"),
        (f"{HEAD}rules: [{{level: None, resources: [{{resourceNames: [a]}}]}}]", "requires at least one resource"),
        pytest.param("#" * 2**21, "at most 1 MiB", id="huge"),
    ],
)
def test_a_bad_policy_is_refused_at_the_start(tmp_path, text, cause):
    (policy := tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(kubeling.KubelingError, match=r"policy\.yaml") as refused:
        kubeling.Cluster(audit_policy_file=policy, audit_log_path=tmp_path / "audit.log")
    assert cause in str(refused.value)
    assert not (tmp_path / "audit.log").exists()


def test_files_that_cannot_be_used_are_named(tmp_path):
    policy = tmp_path / "policy.yaml"
    with pytest.raises(kubeling.KubelingError, match=r"cannot read the audit policy .*: No such file"):
        kubeling.Cluster(audit_policy_file=policy, audit_log_path=tmp_path / "audit.log")
    policy.write_text(f"{HEAD}rules: [{{level: Metadata}}]")
    with pytest.raises(kubeling.KubelingError, match=r"cannot write the audit log .*: Is a directory"):
        kubeling.Cluster(audit_policy_file=policy, audit_log_path=tmp_path)
    with pytest.raises(kubeling.KubelingError, match="the policy's own file"):
        kubeling.Cluster(audit_policy_file=policy, audit_log_path=policy)
    with pytest.raises(TypeError, match="needs both"):
        kubeling.Cluster(audit_policy_file=policy)


def test_the_flags_of_a_command(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(f"{HEAD}rules: [{{level: Metadata, verbs: [create], resources: [{{resources: [nodes]}}]}}]")

    def run(*flags):
        command = [sys.executable, "-m", "kubeling", "run", "--nodes=1", f"--audit-policy-file={policy}", *flags]
        return subprocess.run([*command, "--", "true"], capture_output=True, text=True, timeout=60, check=False)

    events = map(json.loads, run("--audit-log-path=-", "--audit-log-maxsize=1").stdout.splitlines())
    assert [event["stage"] for event in events] == ["RequestReceived", "ResponseComplete"]
    assert "needs both --audit-policy-file and --audit-log-path" in run().stderr


def test_a_log_is_continued_made_private_and_rotated(tmp_path):
    (path := tmp_path / "audit.log").write_bytes(b"earlier\n")
    path.chmod(0o644)
    (stranger := tmp_path / "audit-notes.log").touch()
    file = AuditLogFile(AuditOptions(Path(), path, max_megabytes=1, max_backups=2))
    file.write(b"next\n")
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"earlier\nnext\n", 0o600)
    for number in range(9):
        file.write(b"%d" % number + LINE)
    file.close()
    kept = [*sorted(tmp_path.glob("audit-2*.log")), path]
    assert [[line[0] for line in other.read_text().splitlines()] for other in kept] == [["4", "5"], ["6", "7"], ["8"]]
    assert {stat.S_IMODE(other.stat().st_mode) for other in kept} == {0o600}
    assert stranger.exists()


def test_rotated_files_are_removed_by_age(tmp_path):
    (old := tmp_path / "audit-2001-01-01T00-00-00.000.log").touch()
    file = AuditLogFile(AuditOptions(Path(), tmp_path / "audit.log", max_megabytes=1, max_backups=0, max_days=1))
    for _ in range(5):
        file.write(LINE)
    file.close()
    assert not old.exists()
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_reported_once(caplog):
    file = AuditLogFile(AuditOptions(Path(), Path("/dev/full")))
    with caplog.at_level(logging.ERROR):
        file.write(b"a\n")
        file.write(b"b\n")
    file.close()
    assert caplog.messages == ["audit events are being lost: cannot write /dev/full: No space left on device"]


def test_a_rotation_that_fails_is_tried_again(tmp_path, monkeypatch):
    def no_descriptor(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    file = AuditLogFile(AuditOptions(Path(), path := tmp_path / "audit.log", max_megabytes=1))
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", no_descriptor)
        for _ in range(3):
            file.write(LINE)
    file.write(LINE)
    file.close()
    assert path.read_bytes() == LINE
