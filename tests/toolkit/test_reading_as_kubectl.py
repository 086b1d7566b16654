"""Whole files, read by us and by the real kubectl and API server."""

import io
import json
import random

import pytest

from tests.parity.context import Context, Server
from tests.toolkit.generated_files import NUMBERS, Generator, exactly, ours, theirs
from tests.toolkit.objects import everywhere

ENDS_IN_A_BLOCK = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  key: |\n    first\n    last"


def test_generated_files_are_read_as_kubectl_reads_them(kubectl, tmp_path):
    generator = Generator(random.Random(1))
    (folder := tmp_path / "files").mkdir()
    for number in range(400):
        (folder / f"f{number}.yaml").write_bytes(generator.file(f"f{number}"))
    taken = {name: specs for name, specs in theirs(kubectl, folder).items() if specs is not None}
    assert len(taken) > 300
    for name, specs in taken.items():
        path = folder / f"{name}.yaml"
        assert exactly(ours(path)) == exactly(specs), path.read_bytes()


@everywhere
def test_a_files_last_line_gains_a_newline(client, kubectl):
    kubectl("create", "-f", "-", stdin=ENDS_IN_A_BLOCK.replace("name: a", "name: b"))
    client.apply(io.StringIO(ENDS_IN_A_BLOCK))
    assert client.get("cm/a")["data"] == client.get("cm/b")["data"] == {"key": "first\nlast\n"}


@everywhere
def test_a_request_body_is_not_read_as_a_file_is(kubeconfig):
    with Context(Server(kubeconfig)) as http:
        path = http.path("v1", "configmaps", "a").replace(http.ns, "default")

        def apply(text):
            return http.patch(path, text.encode(), "apply", fieldManager="test", dryRun="All")

        assert apply(ENDS_IN_A_BLOCK).body["data"] == {"key": "first\nlast"}
        assert apply(f"{ENDS_IN_A_BLOCK}\n---# comment\n{ENDS_IN_A_BLOCK}").code == 400
        odd = f'{ENDS_IN_A_BLOCK}\n  1e3: "it\\\'s"\n  1.23456789: ._5'
        assert apply(odd).body["data"] == {"key": "first\nlast\n", "1000": "it's", "1.2345679": "._5"}


@everywhere
@pytest.mark.parametrize("start", ["", "# A comment makes it YAML.\n"], ids=["json", "yaml"])
def test_numbers_come_out_as_with_kubectl(cli, kubectl, widgets, start):
    def widget(name):
        head = f'"apiVersion": "{widgets}/v1", "kind": "Widget", "metadata": {{"name": "{name}"}}'
        return f'{start}{{{head}, "spec": {{"numbers": [{", ".join(NUMBERS)}]}}}}'

    def numbers(text):
        """Each number as it is printed."""
        if text.startswith("{"):
            return json.loads(text, parse_int=str, parse_float=str)["spec"]["numbers"]
        return [line.partition("  - ")[2] for line in text.partition("  numbers:\n")[2].splitlines()]

    planned = cli("diff", "-f", "-", stdin=widget("ours"), status=1).stdout
    cli("apply", "-f", "-", stdin=widget("ours"))
    kubectl("apply", "--server-side", "-f", "-", stdin=widget("theirs"))
    for output in ("json", "yaml"):
        expected = numbers(kubectl("get", f"widgets.{widgets}/theirs", "-o", output))
        assert len(expected) == len(NUMBERS)
        assert numbers(cli("get", f"widgets.{widgets}/ours", "-o", output).stdout) == expected
    assert numbers(planned) == expected
    assert cli("diff", "-f", "-", stdin=widget("ours")).stdout == ""
