"""Compiles an expression once, to be evaluated many times."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import Any

from kubeling._schema.cel.ast import CompileError
from kubeling._schema.cel.checker import Checker, Functions
from kubeling._schema.cel.estimation import estimate
from kubeling._schema.cel.evaluation import Evaluate, closure_of
from kubeling._schema.cel.functions import Overload
from kubeling._schema.cel.library import (
    authorization,
    collections,
    conversions,
    kubernetes,
    network,
    operators,
    strings,
    times,
)
from kubeling._schema.cel.parser import parse
from kubeling._schema.cel.types import Type
from kubeling._schema.cel.values import CostTracker, EvaluationError
from kubeling._util import offload

_STEPS_PER_CHARACTER = 10
_TOO_DEEP = "max recursion depth exceeded"


class Program:
    """Raises `CompileError`. `functions`, and the macro `cel.bind`, are beyond what Kubernetes offers everywhere."""

    def __init__(
        self, source: str, variables: Mapping[str, Type], functions: Iterable[Overload] = (), *, binds: bool = False
    ) -> None:
        offload.spend(_STEPS_PER_CHARACTER * len(source))
        checker = Checker(source, _by_name(functions, _library()) if functions else _library())
        try:
            self._tree = checker.check(parse(source, binds=binds), variables)
        except RecursionError:
            raise CompileError("", [(0, _TOO_DEEP)]) from None
        self.type = self._tree.type
        # The variables that it mentions.
        self.uses = frozenset(checker.used)

    def evaluate(self, variables: dict[str, Any], meter: CostTracker | None = None) -> Any:
        """Raises `EvaluationError`. Afterwards the meter has the cost, whatever the outcome."""
        meter = meter or CostTracker()
        try:
            value = self._evaluate(variables, meter)
        except RecursionError:
            raise EvaluationError(_TOO_DEEP) from None
        meter.look()
        return value

    def max_cost(self, root: Type) -> int:
        """If each variable is of this type, with the sizes that it declares."""
        return estimate(self._tree, root)

    @cached_property
    def _evaluate(self) -> Evaluate:
        return closure_of(self._tree)


@cache
def _library() -> Functions:
    modules = (operators, conversions, strings, collections, times, network, kubernetes, authorization)
    return _by_name((each for module in modules for each in module.OVERLOADS), {})


def _by_name(overloads: Iterable[Overload], known: Functions) -> Functions:
    functions = dict(known)
    for each in overloads:
        functions[each.name] = (*functions.get(each.name, ()), each)
    return functions
