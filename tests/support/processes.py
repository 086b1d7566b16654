"""Kubeling as its users start it: a process of its own."""

import contextlib
import os
import shlex
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import KUBELING


def pause(process):
    """Returns once it has stopped. Its other threads run on for a moment after the signal."""
    if process.poll() is None:
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


@dataclass
class Up:
    """A running `kubeling up`."""

    process: subprocess.Popen
    kubeconfig: Path

    def stop(self, how=signal.SIGINT):
        """Returns its exit status and what it wrote to standard error."""
        self.process.send_signal(how)
        _, errors = self.process.communicate(timeout=30)
        return self.process.returncode, errors


@contextlib.contextmanager
def up(folder, *flags, command=KUBELING, **options):
    """Yields once the cluster is usable."""
    arguments = [*command, "up", "--data-dir", str(folder), *map(str, flags)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("export KUBECONFIG="), process.stderr.read()
            yield Up(process, Path(shlex.split(line)[1].partition("=")[2]))
        finally:
            process.kill()


@contextlib.contextmanager
def attached(kubeconfig, *flags, stop=signal.SIGINT):
    command = [*KUBELING, "attach", "--kubeconfig", str(kubeconfig), *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline().startswith("Attached to ")
            yield
            process.send_signal(stop)
            assert (process.communicate(timeout=60)[1], process.returncode) == ("Detached.\n", 0)
        finally:
            process.kill()


def run_kubeling(*arguments, timeout=60, **options):
    return subprocess.run([*KUBELING, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options)
