import pytest

from tests.stress.fuzz.parsers import PARSERS
from tests.stress.fuzz.requests import fuzz_requests
from tests.stress.fuzz.running import fuzz


@pytest.mark.parametrize("parser", PARSERS)
def test_a_parser_accepts_or_refuses_and_never_crashes_or_hangs(parser):
    accepted, faults = fuzz(parser, 1500)
    assert not faults, "\n".join(faults)
    assert 0 < accepted < 1500


def test_no_request_causes_a_traceback_in_the_server_or_a_controller():
    accepted, faults = fuzz_requests(1500)
    assert not faults, "\n".join(faults)
    assert accepted > 300
