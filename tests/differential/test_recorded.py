import pytest

from tests.differential import recordings
from tests.differential.answers import difference, difference_in_words
from tests.differential.servers import kubeling_session


@pytest.mark.parametrize("file", sorted(recordings.FOLDER.glob("*.jsonl")), ids=lambda file: file.stem)
def test_kubeling_answers_as_kubernetes_did(file):
    faults = []
    with kubeling_session() as session:
        for pairs in recordings.read(file).values():
            answers = session.answers([case for case, _ in pairs])
            for (case, theirs), ours in zip(pairs, answers, strict=True):
                if lines := difference(theirs, ours) or ("words" in theirs and difference_in_words(theirs, ours)):
                    faults += [str(case), *(f"    {line}" for line in lines)]
    assert not faults, "\n".join(faults)
