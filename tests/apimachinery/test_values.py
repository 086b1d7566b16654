from datetime import timedelta

import pytest

from kubeling._apimachinery.objects import same, with_value
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_age, parse_duration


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


def test_durations():
    assert [parse_duration(each).total_seconds() for each in ("0", "1h15m", "1.5s", "-200ms")] == [0, 4500, 1.5, -0.2]
    for malformed in ("", "5", "1d", "1s x", "9" * 30 + "h"):
        with pytest.raises(ValueError, match="duration"):
            parse_duration(malformed)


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
