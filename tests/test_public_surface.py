"""What is public can never be taken back, so none of it may change or appear unnoticed.

After a change that is meant, `python -m tests.test_public_surface` writes the record again.
"""

import builtins
import dataclasses
import inspect
import re
import tomllib
import types
from pathlib import Path

import kubeling
import kubeling.testing

ROOT = Path(__file__).parent.parent
RECORD = Path(__file__).with_name("public_surface.txt")
MODULES = (kubeling, kubeling.conditions, kubeling.testing)
EXPORTS = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}
# Users get these from Kubeling, and never make one.
HANDED_OUT = (
    *("Client", "AsyncClient", "Planner", "AsyncPlanner"),
    *("ClusterClock", "Process", "Request", "Requests", "Snapshot"),
)


def is_ours(thing):
    return thing.__module__.startswith("kubeling.")


def is_public(name):
    return not name.startswith("_")


def parameters(function):
    """A function's parameters without types, and with the keywords that a `**` stands for."""
    function, plain = inspect.unwrap(function), []
    for parameter in inspect.signature(function).parameters.values():
        if keywords := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation)):
            names = function.__globals__[keywords[1]].__annotations__
            plain += [inspect.Parameter(name, parameter.KEYWORD_ONLY, default=...) for name in names]
        elif parameter.name != "self":
            default = (
                ... if callable(parameter.default) and parameter.default is not parameter.empty else parameter.default
            )
            plain.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(plain)).replace("Ellipsis", "...")


def members(cls):
    found = {name: value for base in reversed(cls.__mro__) if is_ours(base) for name, value in vars(base).items()}
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    return {name: value for name, value in sorted((found | dict.fromkeys(fields)).items()) if is_public(name)}


def described(name, thing):
    if inspect.isfunction(thing):
        is_async = inspect.iscoroutinefunction(thing) or inspect.isasyncgenfunction(thing)
        yield name + parameters(thing) + (" async" if is_async else "")
    elif isinstance(thing, type):
        bases = [base.__name__ for base in thing.__bases__ if base in (*EXPORTS.values(), *vars(builtins).values())]
        has_constructor = thing.__name__ not in HANDED_OUT and not issubclass(thing, Exception)
        yield f"{name}{parameters(thing) if has_constructor else ''} class of {', '.join(bases) or 'object'}"
        for member, value in members(thing).items():
            yield from described(f"{name}.{member}", value)
    else:
        yield name


def surface():
    return [line for name, thing in sorted(EXPORTS.items()) for line in described(name, thing)]


def test_it_is_as_recorded():
    assert surface() == RECORD.read_text().splitlines()


def test_the_modules_have_nothing_else():
    for module in MODULES:
        names = {name for name, value in vars(module).items() if not isinstance(value, types.ModuleType)}
        assert set(filter(is_public, names)) <= set(module.__all__)


def test_instances_have_no_attributes_beyond_those_of_their_classes(cluster):
    client = cluster.client()
    asynchronous = kubeling.connect_async(cluster.kubeconfig)
    planners = kubeling.plan(client), kubeling.plan(asynchronous)
    for instance in (
        cluster,
        cluster.clock,
        cluster.requests,
        client,
        asynchronous,
        *planners,
        kubeling.conditions.ready,
    ):
        assert list(filter(is_public, vars(instance))) == []
    assert set(vars(kubeling.NotFoundError("gone"))) == {"message", "details", "code", "reason"}


def test_every_class_that_is_returned_can_be_imported():
    classes = [export for export in EXPORTS.values() if isinstance(export, type)]
    things = [*EXPORTS.values(), *(value for cls in classes for value in members(cls).values())]
    functions = filter(inspect.isfunction, (thing.fget if isinstance(thing, property) else thing for thing in things))
    returned = {
        name for function in functions for name in re.findall(r"\b[A-Z]\w+", function.__annotations__["return"])
    }
    standard = {"AbstractContextManager", "Any", "AsyncGenerator", "List", "None", "Path"}
    assert returned - {cls.__name__ for cls in classes} - standard == {"Obj"}  # An alias of dict.


def test_the_version_is_the_distributions():
    assert kubeling.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in surface()))
