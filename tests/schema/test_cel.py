"""Properties of CEL that recordings cannot show: no expression crashes or hangs it, and it is imported only on use."""

import re
import subprocess
import sys
from random import Random

import pytest

from kubeling._schema.cel.ast import CompileError
from kubeling._schema.cel.program import Program
from kubeling._schema.cel.schemas import CelSchema
from kubeling._schema.cel.types import DYN
from kubeling._schema.cel.values import CostLimitError, CostTracker, EvaluationError
from tests.parity.scenarios.expressions import EXPRESSIONS, FIELDS, RECORD

TOKEN = re.compile(r"'[^']*'|\w+|[=!<>]=|&&|\|\||\S")
ODD_TOKENS = [
    *("9223372036854775807", "-9223372036854775808", "18446744073709551615u", "1e308", "0.0/0.0", "0", "-1", "null"),
    *("''", "b'\\xff'", "'\\U0010ffff'", "'\\0'", "'1e999Ei'", "'9999-12-31T23:59:59Z'", "'%.999f'", "'//['", "'../a'"),
    *("[]", "{}", "[[]]", "dyn(self)", "optional.none()", "int", '"', "\\", "\n", "é"),
]
TYPES = CelSchema(RECORD)
SELF = TYPES.value({name: value for name, (_, value) in FIELDS.items()})


def mutated(random, tokens):
    """A known expression with a few tokens replaced, mostly by similar ones, so that many still compile."""
    parts = TOKEN.findall(random.choice(EXPRESSIONS))
    for _ in range(random.randint(1, 2)):
        index = random.randrange(len(parts))
        if random.random() < 0.15:
            parts[index] = random.choice(["", *ODD_TOKENS, random.choice(tokens)])
        elif parts[index][:1] in "'0123456789":
            parts[index] = f"dyn({random.choice([random.choice(ODD_TOKENS), random.choice(EXPRESSIONS)])})"
        elif parts[index - 1] == ".":
            parts[index] = random.choice([random.choice(tokens), random.choice(list(FIELDS))])
    return " ".join(parts)


def test_any_expression_gives_a_value_or_an_error_of_its_own():
    random, tokens, evaluated = Random(0), TOKEN.findall(" ".join(EXPRESSIONS)), 0
    for _ in range(3000):
        source, declared = mutated(random, tokens), random.choice([TYPES.type, DYN])
        try:
            program = Program(source, {"self": declared})
            assert program.max_cost(TYPES.type) >= 0
            evaluated += 1
            program.evaluate({"self": SELF})
        except (CompileError, EvaluationError):
            pass
        except Exception as error:
            pytest.fail(f"{source}: {error!r}")
    assert evaluated > 1500


@pytest.mark.parametrize(
    "source",
    ["(" * 5000 + "1" + ")" * 5000, "[" * 300 + "]" * 300, "1" + "+1" * 5000, "self" + ".a" * 5000, " " * 100_001],
    ids=["parentheses", "lists", "sums", "fields", "length"],
)
def test_an_outsized_expression_is_refused(source):
    with pytest.raises(CompileError, match=r"max recursion depth exceeded|size exceeds limit"):
        Program(source, {"self": DYN})


@pytest.mark.parametrize(
    "source",
    [
        "self.all(a, self.all(b, self.all(c, true)))",
        "self.exists(a, self.exists(b, self.exists(c, false))) || true",
        "[self]" + ".map(a, a + a)" * 60,
        "['a']" + ".map(a, a + a)" * 60,
        "['aa']" + ".map(a, a.replace('a', a))" * 10,
        "[dyn(self)]" + ".map(a, dyn([a, a]))" * 60 + ".all(a, a == a)",
        "'%s'.format([dyn(self)]" + ".map(a, dyn([a, a]))" * 60 + ".map(a, a))",
    ],
    ids=["loops", "short-circuit", "lists", "strings", "replacing", "comparing", "formatting"],
)
def test_an_evaluation_that_would_not_end_is_stopped(source):
    with pytest.raises(CostLimitError):
        Program(source, {"self": DYN}).evaluate({"self": list(range(1000))}, CostTracker(10_000))


def test_a_binding_is_offered_only_where_it_is_asked_for():
    source = "cel.bind(a, 2, a * a)"
    assert Program(source, {}, binds=True).evaluate({}) == 4
    with pytest.raises(CompileError, match="undeclared reference to 'bind'"):
        Program(source, {})


def test_a_kind_without_rules_does_not_import_it():
    script = """
import sys, kubeling
from tests.parity.context import Context, Server
from tests.parity.scenarios.crds import define, version, widget
with kubeling.Cluster(nodes=0) as cluster, Context(Server(cluster.kubeconfig)) as c:
    c.create(define(c, version()), widget(c, {}))
print([name for name in sys.modules if name.startswith(("kubeling._schema.cel", "pydantic_core"))])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "[]\n"
