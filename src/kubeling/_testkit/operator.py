"""The public `Operator`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from kubeling._testkit.operators import Operators
    from kubeling._testkit.supervisor import Supervisor


class Operator:
    """What `Cluster.run_operator` returns. It stops at the end of a `with` block, or else with its cluster."""

    def __init__(self, supervisor: Supervisor, operators: Operators, kubeconfig: Path, /) -> None:
        self._supervisor, self._operators, self._kubeconfig = supervisor, operators, kubeconfig

    @property
    def kubeconfig(self) -> Path:
        """The file that its `KUBECONFIG` names."""
        return self._kubeconfig

    @property
    def output(self) -> str:
        """The last megabyte that it has printed, over all restarts."""
        return self._supervisor.output

    @property
    def restarts(self) -> int:
        """How often it has been started again."""
        return self._supervisor.restarts

    def kill(self) -> None:
        """Kills it and its children with no warning. It is started again."""
        self._supervisor.kill()

    def stop(self) -> None:
        """Sends SIGTERM, and kills whatever is left when it has exited, or after 5 s."""
        self._operators.stop([self._supervisor], has_failed=False)

    def __repr__(self) -> str:
        return f"<Operator {self._supervisor.name!r}{', stopped' if self._supervisor.is_stopped else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._operators.stop([self._supervisor], has_failed=error is not None)
