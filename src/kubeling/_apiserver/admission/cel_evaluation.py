"""Evaluates the expressions of one webhook or policy for one request, within a budget."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote, summarize
from kubeling._apiserver.authorization import Authorizer
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._helpers.serviceaccount import account_groups, account_username
from kubeling._schema.cel.admission_env import CelEnvironment
from kubeling._schema.cel.ast import CompileError
from kubeling._schema.cel.library.authorization import AccessCheck, authorizer_values
from kubeling._schema.cel.values import CostTracker, EvaluationError

BUDGET = 10_000_000
_CONDITIONS_BUDGET = 2_500_000


class ExpressionError(Exception):
    """An expression has no value. The message is Kubernetes'."""


class BudgetError(Exception):
    """The expressions have used up their cost budget."""

    def __init__(self) -> None:
        super().__init__("validation failed due to running out of cost budget, no further validation rules will be run")


def inputs_of(request: Obj) -> Obj:
    """The variables that every expression has."""
    return {
        "object": request["object"],
        "oldObject": request["oldObject"],
        "request": {**request, "uid": "", "object": None, "oldObject": None},
        "namespaceObject": None,
        "params": None,
    }


def authorizer_inputs(authorizer: Authorizer, user: User, request: Obj) -> Obj:
    def decide(check: AccessCheck) -> tuple[bool, str]:
        account = check.service_account
        subject = User(account_username(*account), account_groups(account[0])) if account else user
        target = (check.resource, check.namespace, check.name, check.subresource, check.path)
        decision = authorizer.decide(subject, RequestInfo(check.verb, check.group, "*", *target))
        return decision.allowed, decision.reason

    group, resource = (request["resource"][key] for key in ("group", "resource"))
    named = {key.lower(): request.get(key, "") for key in ("subResource", "namespace", "name")}
    return authorizer_values(decide, AccessCheck(group=group, resource=resource, **named))


def conditions_hold(conditions: Sequence[Obj], environment: CelEnvironment, inputs: Obj) -> bool:
    """Whether match conditions hold. A false one outweighs an error in any other. Raises `ExpressionError`."""
    evaluation, problems, holds = Evaluation(inputs, {}, _CONDITIONS_BUDGET), [], True
    for condition in conditions:
        try:
            holds &= evaluation.value(environment, condition["expression"]) is not False
        except ExpressionError as error:
            problems.append(str(error))
        except BudgetError as error:
            raise ExpressionError(str(error)) from None
    if holds and problems:
        raise ExpressionError(summarize(problems))
    return holds


class Evaluation:
    """The evaluation of a set of expressions for one request, which share a cost budget."""

    def __init__(self, inputs: Obj, variables: Mapping[str, tuple[CelEnvironment, str]], budget: int) -> None:
        """`variables` has the expression for each of a policy's own, and the environment that it compiles in."""
        self._inputs = {**inputs, "variables": _Variables(variables, self._run)}
        self._budget = budget

    def value(self, environment: CelEnvironment, source: str) -> Any:
        """Raises `ExpressionError`, or `BudgetError`."""
        try:
            return self._run(environment, source)
        except EvaluationError as error:
            raise ExpressionError(f"expression '{source}' resulted in error: {error}") from None

    def _run(self, environment: CelEnvironment, source: str) -> Any:
        tracker = CostTracker()
        try:
            return environment.compile(source).evaluate(self._inputs, tracker)
        except CompileError as error:
            # Another release may have stored an expression that this one cannot compile.
            raise ExpressionError(f"compilation error: compilation failed: {error}") from None
        finally:
            self._budget -= tracker.cost
            if self._budget < 0:
                raise BudgetError


class _Variables(Mapping[str, Any]):
    """A policy's variables. Each is evaluated when it is first used, and only once."""

    def __init__(
        self, declared: Mapping[str, tuple[CelEnvironment, str]], run: Callable[[CelEnvironment, str], Any]
    ) -> None:
        self._declared, self._run = declared, run
        self._outcomes: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._outcomes:
            environment, source = self._declared[name]
            failure = f"composited variable {quote(name)} fails to evaluate"
            self._outcomes[name] = EvaluationError(f"{failure}: it refers to itself")
            try:
                self._outcomes[name] = self._run(environment, source)
            except EvaluationError as error:
                self._outcomes[name] = EvaluationError(f"{failure}: {error}")
        if isinstance(outcome := self._outcomes[name], EvaluationError):
            raise outcome
        return outcome

    def __iter__(self) -> Iterator[str]:
        return iter(self._declared)

    def __len__(self) -> int:
        return len(self._declared)
