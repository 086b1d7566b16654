"""Replays the recorded cases, one test for each seed."""

import pytest

from tests.differential import recordings
from tests.differential.answers import difference, difference_in_words
from tests.differential.servers import kubeling_session

RECORDED = [
    pytest.param(pairs, id=f"{file.stem}-{seed.kind}-{seed.name}")
    for file in sorted(recordings.FOLDER.glob("*.jsonl"))
    for seed, pairs in recordings.read(file).items()
]


@pytest.fixture(scope="module")
def session():
    with kubeling_session() as session:
        yield session


@pytest.mark.parametrize("pairs", RECORDED)
def test_kubeling_answers_as_kubernetes_did(pairs, session):
    faults = []
    for (case, theirs), ours in zip(pairs, session.answers([case for case, _ in pairs]), strict=True):
        if lines := difference(theirs, ours) or ("words" in theirs and difference_in_words(theirs, ours)):
            faults += [str(case), *(f"    {line}" for line in lines)]
    assert not faults, "\n".join(faults)
