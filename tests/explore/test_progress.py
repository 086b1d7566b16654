from types import SimpleNamespace

from kubeling._explore import progress


def test_a_log_shows_the_first_trial_and_whatever_follows_a_long_silence(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    line = progress.ProgressLine("test_it: ")
    for second, text in enumerate(["clean run 2", "trial 1 of 2", "trial 2 of 2"]):
        clock.monotonic = lambda second=second: second
        line.show(text)
    clock.monotonic = lambda: 60
    line.show("clean run 4")
    assert capsys.readouterr().err == "test_it: trial 1 of 2\ntest_it: clean run 4\n"
