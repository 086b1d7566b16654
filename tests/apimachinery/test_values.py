from datetime import timedelta

import pytest

from kubeling._apimachinery.objects import same, with_value
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_age, parse_duration, parse_duration_nanos


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [
        (-5, "<invalid>"),
        (0, "0s"),
        (119, "119s"),
        (121, "2m1s"),
        (600, "10m"),
        (10_860, "3h1m"),
        (172_800, "2d"),
        (10**8, "3y62d"),
    ],
)
def test_ages(seconds, shown):
    assert format_age(timedelta(seconds=seconds)) == shown


@pytest.mark.parametrize(
    ("text", "nanos"),
    [
        ("0", 0),
        ("1h15m", 4500 * 10**9),
        ("1.5s", 15 * 10**8),
        ("-200ms", -2 * 10**8),
        ("2562047h47m16.854775807s", 2**63 - 1),
    ],
)
def test_a_duration_is_exact_to_the_nanosecond(text, nanos):
    assert parse_duration_nanos(text) == nanos
    assert parse_duration(text).total_seconds() == pytest.approx(nanos / 1e9)


@pytest.mark.parametrize(
    "text", ["", "5", "1d", "1s x", "9" * 30 + "h", "9" * 2_000_000 + "h"], ids=lambda text: f"{text:.5}-{len(text)}"
)
def test_a_malformed_or_overlong_duration_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


def test_quantities_add_exactly_and_keep_the_first_notation():
    assert str(Quantity.parse("0.1") + Quantity.parse("0.2")) == "300m"
    assert str(Quantity.parse("1Gi") - Quantity.parse("512Mi")) == "512Mi"
    assert Quantity.parse("1Ki") == Quantity.parse("1024") > Quantity.parse("1k")


def test_true_is_not_one():
    assert same({"a": [1, {"b": 2.0}]}, {"a": [1, {"b": 2}]})
    assert not same({"a": [{"b": True}]}, {"a": [{"b": 1}]})


def test_an_edit_shares_what_it_does_not_touch():
    before = {"spec": {"replicas": 1, "template": {}}, "status": {}}
    after = with_value(before, ("spec", "replicas"), 2)
    assert (before["spec"]["replicas"], after["spec"]["replicas"]) == (1, 2)
    assert after["spec"]["template"] is before["spec"]["template"]
    assert with_value(before, ("missing", "too"), None) is before


def test_quoted_text_holds_nothing_that_a_terminal_acts_on():
    assert quote('é "\x1b[2J\r\n\u202e') == r'"é \"\x1b[2J\r\n\u202e"'
