"""The differential tester itself: that it tries every sort of change, and notices every sort of difference."""

import json

import pytest

from tests.differential import cases, seed_objects
from tests.differential.answers import DROPPED, answer_of, difference, difference_in_words
from tests.differential.report import Report

SEEDS = seed_objects.load()
SERVICE = next(seed for seed in SEEDS if seed.kind == "Service")


def answer(code, **body):
    return answer_of(cases.Case(SERVICE, "create"), code, json.dumps(body), [])


def refusal(field="spec.type", reason="FieldValueInvalid", message="wrong"):
    return answer(422, details={"causes": [{"field": field, "reason": reason, "message": message}]})


def test_every_kind_has_a_seed():
    # The answers to these two depend on what else the cluster holds, so scenarios cover them.
    assert set(seed_objects.unseeded(SEEDS)) <= {"Binding (v1)", "SelfSubjectRulesReview (authorization.k8s.io/v1)"}


def test_changes_are_of_every_sort_and_depend_only_on_the_number():
    drawn = cases.cases_of(SERVICE, 1)
    sorts = {"missing", "empty", "negative", "too long", "wrong enum", "duplicate item", "clash", "badly formed"}
    sorts |= {"null", "metadata", "parameters"}
    assert {case.route for case in drawn} >= {"json", "merge", "strategic", *seed_objects.APPLIES}
    assert sorts <= {case.change for case in drawn}
    assert drawn == cases.cases_of(SERVICE, 1) != cases.cases_of(SERVICE, 2)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (refusal(), answer(201, spec={})),
        (refusal(), refusal(field="spec.ports")),
        (refusal(), refusal(reason="FieldValueRequired")),
        (answer(201, spec={"type": "ClusterIP"}), answer(201, spec={})),
        (answer(201, spec={"selector": {}}), answer(201, spec={})),
        (answer(201, metadata={"managedFields": [{"fieldsV1": {"f:spec": {}}}]}), answer(201, metadata={})),
        (answer(201, spec={"a": 1}), answer(201, spec={"a": True})),
        (answer(201, spec={"clusterIP": "10.96.0.0"}), answer(201, spec={"clusterIP": "10.96.0.9"})),
    ],
)
def test_a_difference_is_seen(theirs, ours):
    assert difference(theirs, ours)
    assert not difference(theirs, theirs)


def test_messages_are_counted_apart():
    theirs, ours = refusal(message='Invalid value: {"A":1}: fixed'), refusal(message='Invalid value: {"a":1}: other')
    assert not difference(theirs, ours)
    assert difference_in_words(theirs, ours)
    assert not difference_in_words(theirs, refusal(message='Invalid value: {"a":1}: fixed'))


def test_a_case_that_kubernetes_drops_is_listed_and_not_counted():
    report, case = Report(), cases.Case(SERVICE, "create")
    report.add(case, answer(DROPPED), refusal())
    assert (report.cases.total(), report.unanswered) == (0, [case])
    report.add(case, refusal(), answer(DROPPED))
    assert report.disagreements
