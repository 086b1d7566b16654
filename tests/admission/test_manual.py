from tests.toolkit import test_docs


def test_the_examples(cluster, tmp_path, monkeypatch):
    test_docs.test_examples(cluster, tmp_path, monkeypatch, "access.md")
