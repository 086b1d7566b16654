"""Explores a test that is a command, such as `go test`, with an operator that is another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

from kubeling._explore.run import ObservedRun
from kubeling._testkit.cluster import Cluster
from kubeling._testkit.operator import Operator
from kubeling._testkit.process_group import ProcessGroup, end_of
from kubeling._testkit.run_operator import child_environment


def run_command(
    new_cluster: Callable[[], AbstractContextManager[Cluster]],
    start_operator: Callable[[Cluster], Operator],
    command: Sequence[str],
    run: ObservedRun,
) -> str:
    """Runs the test once, in a cluster of its own, and returns what it has printed."""
    with new_cluster() as cluster, start_operator(cluster):
        output = cluster.kubeconfig.with_name("test.log")
        test = ProcessGroup(command, child_environment(cluster.kubeconfig), None, output)
        run.interrupt_test = partial(test.signal, kill=True)
        try:
            status = test.wait()
        finally:
            run.interrupt_test = lambda: None
            test.close()
        printed = end_of(output)
        if status:
            last_line = printed.strip().rpartition("\n")[2]
            run.failure = f"exit status {status}" + (f" after {last_line!r}" if last_line else "")
            run.checkpoint(has_failed=True)
    return printed
