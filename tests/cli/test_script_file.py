"""`--script FILE`, which scripts containers for tests in any language."""

import json
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from click.testing import CliRunner

from kubeling._cli.main import main
from tests.support.processes import run_kubeling
from tests.support.programs import program

SCRIPT = r"""
containers:
- image: db
  logs: 'C:\new'
  ready-after: '0.5'
- selector: run=task
  exit-code: 1
- {selector: run=task, exit-code: 3, cpu: 0.5}
- image: absent
  ready-after: never
exec:
- image: db
  command: psql *
  stdout: |
    1 row
- command: [psql, "[ bad ]"]
  stderr: syntax error
  exit-code: 2
"""


def test_it_scripts_containers_and_answers_commands(tmp_path):
    (tmp_path / "pods.yaml").write_bytes(SCRIPT.replace("\n", "\r\n").encode("utf-16"))
    (tmp_path / "page").write_text("served\n")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.handle_request, daemon=True).start()
    ports = [{"image": "db", "port": 80, "local-port": server.server_port}]
    (tmp_path / "more.json").write_text(json.dumps({"exec": [{"command": "id", "stdout": "root\n"}], "ports": ports}))
    steps = """
    "$0" run db --image=registry.example.com/acme/db:1 >&2
    "$0" run task --image=task --restart=Never >&2
    "$0" wait pod/task --for='jsonpath={.status.containerStatuses[0].state.terminated.exitCode}=3' >&2 || exit
    "$0" wait pod/db --for=condition=Ready >&2
    "$0" logs db
    "$0" exec db -- psql -c 'select 1'
    "$0" exec db -- id
    "$0" exec db -- psql '[ bad ]'; echo $?
    "$0" exec db -- ls; echo $?
    "$0" get --raw /api/v1/namespaces/default/pods/db:80/proxy/page
    """
    files = ["--script", tmp_path / "pods.yaml", "--script", tmp_path / "more.json"]
    environment = {**os.environ, "HOME": str(tmp_path)}
    with server:
        done = run_kubeling("run", *files, "--", "sh", "-c", steps, program("kubectl"), env=environment)
    assert (done.returncode, done.stdout) == (0, "C:\\new\n1 row\nroot\n2\n1\nserved\n"), done.stderr
    assert "syntax error" in done.stderr
    assert ("--script FILE" in done.stderr, "Cluster" in done.stderr) == (True, False)
    [overruled] = [line for line in done.stderr.splitlines() if "is overruled by" in line]
    assert ("containers[1] (selector" in overruled, "containers[2] (selector" in overruled) == (True, True)
    [unmatched] = [line for line in done.stderr.splitlines() if "matched no container" in line]
    assert "pods.yaml: containers[3] (image: absent)" in unmatched


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", ": it has no entry under `containers`, `exec` or `ports`"),
        ("- image: a", ": expected a list under `containers`, `exec` or `ports`, but found a list"),
        ("apiVersion: v1\nkind: Pod", "but found a manifest"),
        ("container: []", ': unknown key "container": did you mean "containers"?'),
        ("containers: {image: a}", ': containers must be a list: start each entry with "- "'),
        ("containers: [a]", ": containers[0]: expected keys"),
        ("containers:\n- image: a\n  logs: a\n  image: b", ':4: the key "image" is repeated: start each entry'),
        ("containers:\n\t- image: a", "line 2 is indented with a tab"),
        ("containers:\n- image: a\n- exit-code: 1", ": containers[0] (image: a): it chooses containers, but"),
        ("containers: [{name: a, exitCode: 1}]", '(name: a): unknown key "exitCode": did you mean "exit-code"?'),
        ("containers: [{exit-code: 256}]", ": containers[0]: exit-code must be from 0 to 255, not 256"),
        ("containers: [{exit-code: true}]", 'exit-code: not a whole number: "true"'),
        ("containers: [{exit-code: }]", "exit-code must be a single value, not nothing"),
        ("containers: [{ready-after: 5 min}]", "ready-after: not a duration such as 30s"),
        ("containers: [{ready-after: -1}]", "ready-after must be from 0 to 100 years"),
        ("containers: [{exit-code: 1, out-of-memory: true}]", "out-of-memory has an exit code of its own"),
        ("containers: [{memory: lots}]", "memory must be a quantity"),
        ("containers: [{selector: {app: a}, logs: a}]", 'selector must be text, such as "app=web'),
        ("containers: [{selector: 'a in', logs: a}]", ": containers[0] (selector: a in): "),
        ("exec: [{stdout: a}]\n---\nexec: [{stdout: 1.10}]", ":3: exec[0]: stdout must be text, not a number"),
        ("exec: [{command: ls}]", ": exec[0]: it has no answer"),
        ("exec: [{command: [sleep, 5], stdout: a}]", "command must be text, not a number: put it in quotes"),
        ("exec: [{exit-code: 300}]", "exit-code must be from 0 to 255"),
        ("ports: [{port: 80}]", ": ports[0]: local-port must be a single value, not nothing"),
        ("ports: [{port: 0, local-port: 1}]", "port: not a port from 1 to 65535"),
        pytest.param("#" * (2**22 + 1), "a script file may have at most 4 MiB", id="too long"),
        (None, ": No such file or directory"),
    ],
)
def test_a_bad_file_is_named_with_its_entry_and_nothing_starts(tmp_path, text, message):
    path = tmp_path / "pods.yaml"
    if text is not None:
        path.write_text(text)
    result = CliRunner().invoke(main, ["up", "--script", str(path), "--data-dir", str(tmp_path / "data")])
    assert (result.exit_code, result.output.startswith(f"Error: {path}")) == (1, True), result.output
    assert message in result.output
    assert not (tmp_path / "data").exists()
