"""Follows a Markdown page as its reader would, in one terminal, and fails on a block that nothing runs.

A block whose first line is a comment with a path becomes that file, which another block must then name.
Otherwise its language decides: `sh` must succeed, `console` must also print what it shows, and `python` is run, by
pytest if it has tests. A command that serves is left running, as in another terminal, until the next one starts.
"""

import contextlib
import doctest
import os
import re
import signal
import subprocess
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.waiting import until
from tests.testkit.run_pytest import run_pytest

_FILE_NAME = re.compile(r"# ([\w/-]+\.\w+)\n")
# A command runs up to the first line that does not end in a backslash.
_COMMAND = r"((?:.*\\\n)*.+)\n"
_SERVES = re.compile(r"kubeling (up|attach)\b")
_IS_SERVING = re.compile(r"^(export KUBECONFIG=|Attached to )", re.MULTILINE)


def follow(page, home):
    """Runs a page's blocks in the current folder and environment."""
    blocks = [token for token in MarkdownIt().parse(page) if token.type in ("fence", "code_block")]
    blocks = [block for block in blocks if block.info != "mermaid"]
    running = "\n".join(block.content for block in blocks if not _FILE_NAME.match(block.content))
    files = {name[1]: block.content[name.end() :] for block in blocks if (name := _FILE_NAME.match(block.content))}
    # A test's file may name the program that it runs.
    running += "\n".join(text for name, text in files.items() if name.startswith("test_") and name in running)
    tests = []
    with contextlib.closing(_Terminal(home)) as terminal:
        for block in blocks:
            language, text = block.info, block.content
            if name := _FILE_NAME.match(text):
                _write(Path(name[1]), text, running)
            elif language == "python" and "def test_" in text:
                tests.append(text)
            elif language == "python":
                exec(text, {})
            elif language == "sh":
                for command in re.findall(_COMMAND, text):
                    terminal.enter(command)
            elif language == "console" and text.startswith("$ "):
                for command, shown in re.findall(rf"^\$ {_COMMAND}((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                    printed = terminal.enter(command)
                    is_shown = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
                    assert is_shown, f"{command} printed:\n{printed}"
            else:
                raise AssertionError(f"nothing runs the block on line {block.map[0] + 1}")
    if tests:
        _pass("\n".join(tests), home)


def _write(path, text, running):
    names = "|".join(re.escape(str(folder)) for folder in (path, *path.parents[:-1]))
    # A scenario is chosen by its file's stem, as in `-k names.taken_once`.
    is_named = re.search(rf"""[ "]({names})/?[\s"]|-k {re.escape(path.stem)}\.""", running)
    assert is_named, f"nothing uses {path}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _pass(tests, home):
    Path("test_page.py").write_text(tests)
    status, output = run_pytest(home, "test_page.py", cwd=Path.cwd())
    assert (status, f" {tests.count('def test_')} passed" in output) == (0, True), output


class _Terminal:
    """A reader's terminal. Each command has a shell of its own, with the variables that the last one left."""

    def __init__(self, home):
        self._variables, self._server = dict(os.environ), None
        self._left, self._log = home / "variables", home / "server.log"

    def enter(self, command):
        if _SERVES.match(command):
            return self._serve(command)
        shell = ["bash", "-aeuo", "pipefail", "-c", f'{command}\nenv -0 >"$0"', self._left]
        done = subprocess.run(
            shell, env=self._variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
        self._variables = dict(entry.split("=", 1) for entry in self._left.read_text().split("\0") if entry)
        return done.stdout

    def _serve(self, command):
        self.close()
        with self._log.open("w") as log:
            shell = ["bash", "-uc", f"exec {command}"]
            self._server = subprocess.Popen(shell, env=self._variables, stdout=log, stderr=log)
        until(lambda: self._server.poll() is not None or _IS_SERVING.search(self._log.read_text()))
        assert self._server.poll() is None, f"{command} ended:\n{self._log.read_text()}"

    def close(self):
        """Presses Ctrl-C."""
        server, self._server = self._server, None
        if server:
            try:
                server.send_signal(signal.SIGINT)
                assert server.wait(60) == 0, self._log.read_text()
            finally:
                server.kill()
