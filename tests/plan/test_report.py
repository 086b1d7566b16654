"""A plan as text, on a terminal and as Markdown."""

import click
import pytest
from markdown_it import MarkdownIt

import kubeling
from kubeling import Change, Plan
from tests.plan.test_plan import web
from tests.toolkit.objects import config, secret, service, stream

MARKUP = "``` | <img src=x> @everyone #1 [a](b)\n````\n\x1b[2J</details>"


def changed(before, after, name="a"):
    before, after = ({"metadata": {"name": name}, **fields} for fields in (before, after))
    names = {"api_version": "v1", "kind": "Thing", "name": name}
    return Change(action="changed", cause="declared", note="declared", before=before, after=after, **names)


def named(*names):
    return [{"name": name, "value": 1} for name in names]


def test_a_release_is_shown_by_its_fields_and_its_pods_are_counted(client, cli, home):
    old = [web(3), service("web"), config("old"), secret("keys", a="hunter2", b="hunter3")]
    client.apply(old, applyset="shop", wait=True)
    new = stream(web(3, image="app:2"), service("web"), config("new"), secret("keys", a="hunter4", b="hunter3", c="x"))
    done = cli("plan", "apply", "-f-", "--applyset=shop", "--prune", stdin=new)
    assert done.stdout.replace(f" in {home}", "").splitlines() == [
        "Created:",
        "  configmap/new: declared",
        "Changed:",
        "  deployment.apps/web: declared",
        '      ~ spec.template.spec.containers[main].image: "app:1" -> "app:2"',
        "  secret/keys: declared",
        '      ~ data.a: "*** (before)" -> "*** (after)"',
        '      + data.c: "***"',
        "Deleted:",
        "  configmap/old: pruned",
        "Rolled out:",
        "  deployment.apps/web: 3 pods replaced, with at least 3 of 3 available",
        "By controllers:",
        "  the endpoints of service/web change",
    ]
    summary = "Plan: 1 to create, 2 to change, 1 to delete, 1 to roll out."
    assert done.stderr.splitlines() == [f"Context {client.context} ({client.server}), namespace {home}", summary]
    comment = cli("plan", "apply", "-f-", "--applyset=shop", "--prune", "-omarkdown", stdin=new).stdout
    assert (comment.startswith(f"### {summary}\n"), "\n- configmap/old" in comment) == (True, True)
    assert ("hunter" in comment, "aHVudGVy" in comment) == (False, False)
    scaled = kubeling.plan(client).apply(web(5))
    assert f"\n  deployment.apps/web in {home}: 2 pods created, 1 replicaset changed\n" in str(scaled)


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ({"a.b/c": 1}, {"a.b/c": True}, ['~ x["a.b/c"]: 1 -> true']),
        (None, {"a": {"b": ""}, "c": {}}, ['+ x.a.b: ""', "+ x.c: {}"]),
        (named("a", "c"), named("a", "b", "c"), ["+ x[b].value: 1"]),
        ([{"name": "a"}], [], ['- x[a].name: "a"']),
        (named("a", "b"), named("b", "a"), ['~ x: ["a", "b"] -> ["b", "a"]']),
        ([{"v": 1}, {"v": 2}], [{"v": 0}, {"v": 1}, {"v": 2}], ["+ x[0].v: 0"]),
        (named("a", "a"), [*named("a"), {"name": "a", "value": 2}], ["~ x[1].value: 1 -> 2"]),
        ("a\nb\nc\n", "a\nB\nc\nd\n", ["~ x:", "-   b", "+   B", "+   d"]),
        (["-" * 70, "a"], ["-" * 70, "b"], ["~ x:", '-   "a"', '+   "b"']),
        ("-" * 500 + "a", "-" * 500 + "b", [f'~ x: …{"-" * 30}a" -> …{"-" * 30}b"']),
        ({"a": 1}, [1], ['~ x: {"a": 1} -> [1]']),
    ],
    ids=range(11),
)
def test_each_kind_of_difference_has_its_lines(old, new, lines):
    plan = Plan(changes=(changed({"x": old}, {"x": new}),))
    assert [line.strip() for line in str(plan).splitlines()[2:]] == lines


def test_a_terminal_gets_marks_and_colour():
    plan = Plan(changes=(changed({"x": 1}, {"y": MARKUP}),))
    shown = plan.render("terminal")
    assert click.style("~ thing/a: declared", fg="yellow") in shown
    assert click.style("- x: 1", fg="red") in shown
    assert ("\x1b[2J" in shown, "\x1b" in str(plan)) == (False, False)
    with pytest.raises(kubeling.UsageError, match='"markdown", not'):
        plan.render("html")


def test_in_markdown_the_text_of_objects_is_only_in_code_blocks():
    change = changed({"x": "a\nb"}, {"x": MARKUP, MARKUP: MARKUP}, name=MARKUP)
    plan = Plan(changes=(change,), data_at_risk=(change,), error=MARKUP, unforeseen=(MARKUP,))
    tokens = MarkdownIt("commonmark").enable("table").parse(plan.render("markdown"))
    assert [token.content for token in tokens if token.content and token.type != "fence"] == [
        plan.summary,
        *(f"**{heading}**" for heading in ("Changed", "DATA AT RISK", "Fails with", "Not foreseen")),
    ]
    assert ["<img src=x> @everyone" in token.content for token in tokens if token.type == "fence"] == [True] * 4


@pytest.mark.parametrize(("objects", "shown"), [(40, "more lines, which diff shows"), (2500, "left out, to fit")])
def test_markdown_fits_a_comment_and_keeps_what_is_alarming(objects, shown):
    fields = {f"k{number}": "é" * 200 for number in range(2000 // objects + 1)}
    changes = [changed({}, fields, name=f"{'n' * 40}{number}") for number in range(objects)]
    plan = Plan(changes=tuple(changes), data_at_risk=(changed({}, {}, "uploads"),), error="`" * 100_000)
    comment = plan.render("markdown")
    assert len(comment.encode()) <= 60_000
    assert [
        part for part in (f"{objects} to change", shown, "thing/uploads", "Fails with") if part not in comment
    ] == []
