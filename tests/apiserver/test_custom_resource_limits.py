from tests.parity.scenarios.crds import DEFINITIONS, INTEGER, define, definition, version, widget


def negated(times):
    schema = {}
    for _ in range(times):
        schema = {"not": schema}
    return version({**schema, **INTEGER})


def test_a_schema_too_deep_to_check_objects_against_is_refused(http):
    refused = http.post(DEFINITIONS, definition(http, negated(300)))
    assert (refused.code, [cause["reason"] for cause in refused.body["details"]["causes"]]) == (
        422,
        ["FieldValueForbidden"],
    )
    assert http.post(define(http, negated(190)), widget(http, 1)).code == 201
