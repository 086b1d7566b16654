"""The two control planes under comparison, each started cold. Each yields its kubeconfig and its process ids."""

import compileall
import contextlib
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import KUBELING, ROOT
from tests.support.reference import reference_cluster

# As pip does when it installs a package.
compileall.compile_dir(ROOT / "src", quiet=1)


@contextlib.contextmanager
def kubeling(*flags):
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        command = [*KUBELING, "up", "--data-dir", folder, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                process.stdout.readline()
                yield Path(folder, "kubeconfig"), [process.pid]
            finally:
                process.terminate()


@contextlib.contextmanager
def reference():
    with reference_cluster(controller_flags="--kube-api-qps 5000 --kube-api-burst 10000") as kubeconfig:
        yield kubeconfig, [int(pid_file.read_text()) for pid_file in kubeconfig.parent.glob("*.pid")]


def resident_megabytes(pids):
    sizes = subprocess.run(["ps", "-o", "rss=", "-p", ",".join(map(str, pids))], capture_output=True, check=True)
    return sum(map(int, sizes.stdout.split())) / 1024
