"""Logs as a runtime writes them and a client reads them. What a real node answered is noted where it is expected."""

import logging
import random
import re
import signal
import stat
from datetime import UTC, datetime, timedelta

import pytest

import kubeling
from kubeling._cri.log_files import DiskLogFiles, MemoryLogFiles
from kubeling._cri.log_format import LogDecoder
from kubeling._cri.logs import Logs
from tests.support.processes import up
from tests.testkit.objects import pod

NOW, MIB = datetime(2030, 1, 1, tzinfo=UTC), 1 << 20
STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z ")


@pytest.fixture(params=["memory", "disk"])
def files(request, tmp_path):
    return MemoryLogFiles() if request.param == "memory" else DiskLogFiles(tmp_path / "logs")


@pytest.fixture
def logs(files):
    return Logs(files)


def read(logs, log, tail=None, cursor=None, **options):
    cursor, decoder = cursor or logs.cursor(log, tail), LogDecoder(**options)
    return b"".join(decoder.decode(block) for block in iter(lambda: logs.read(log, cursor), b""))


def stamped(logs, log, tail=None):
    return STAMP.sub(b"@", read(logs, log, tail, has_timestamps=True))


def numbered(count):
    return b"".join(b"%0983d\n" % number for number in range(count))


def printed(logs, uid, text):
    logs.write(uid, log := logs.begin(uid, "c", replaces=""), NOW, text)
    return log


def test_pieces_on_two_streams_read_as_on_the_real_node(logs):
    log = printed(logs, "p", b"a\nb\nc")
    logs.write("p", log, NOW, b"d")
    logs.write("p", log, NOW, b"err\n", "stderr")
    assert read(logs, log) == b"a\nb\nerr\n"
    logs.write("p", log, NOW, b"errtail", "stderr")
    logs.write("p", log, NOW, b"e\r")
    logs.write("p", log, NOW, b"\n\nx\ry\n\xff\n")
    logs.end("p", log, NOW)
    logs.write("p", log, NOW, b"tail")
    logs.end("p", log, NOW)
    assert stamped(logs, log) == b"@a\n@b\n@err\n@cde\n@\n@x\ry\n@\xff\n@errtailtail"
    assert [read(logs, log, tail) for tail in (0, 1, 4)] == [b"", b"tail", b"x\ry\n\xff\nerrtailtail"]


def test_long_lines_read_as_on_the_real_node(logs):
    x, y, z, w = b"x" * 40000, b"y" * 16384, b"z" * 20000, b"w" * 16384
    log = printed(logs, "p", b"first\n%b\n%b\n%b" % (x, y, z))
    logs.write("p", log, NOW, b"err\n", "stderr")
    logs.write("p", log, NOW, b"end\nlast\n" + w)
    logs.end("p", log, NOW)
    rest = b"\n@%b\n@err\n@%bend\n@last\n@%b" % (y, z, w)
    assert (stamped(logs, log), stamped(logs, log, 8)) == (b"@first\n@" + x + rest, b"@" + x[:23616] + rest)


def test_the_size_of_the_pieces_changes_nothing(logs):
    draw = random.Random(1)
    text = b"".join(b"x" * draw.choice([0, 1, 80, 16384, 16385, 70000, 300000]) + b"\n" for _ in range(40))
    log, start = printed(logs, "p", b""), 0
    while start < len(text):
        logs.write("p", log, NOW, text[start : (start := start + draw.choice([1, 100, 4096, 200000]))])
    assert stamped(logs, log) == b"".join(b"@" + line for line in text.splitlines(keepends=True))


def test_stamps_rise_on_a_frozen_clock_and_across_attempts_and_stay_near_the_clock():
    logs = Logs()
    first = printed(logs, "p", b"a\nb\n")
    logs.write("p", second := logs.begin("p", "next", replaces=""), NOW, b"c\n")
    lines = (read(logs, first, has_timestamps=True) + read(logs, second, has_timestamps=True)).splitlines()
    assert lines == [b"2030-01-01T00:00:00.00000%d000Z %c" % entry for entry in enumerate(b"abc")]
    logs.write("p", second, NOW, b"\n" * 1_100_000)
    stamps = read(logs, second, has_timestamps=True).splitlines()
    assert stamps == sorted(set(stamps))
    assert stamps[-1].startswith(b"2030-01-01T00:00:00.")


def test_since_counts_in_whole_seconds_as_on_the_real_node(logs):
    log = printed(logs, "p", b"before\n")
    logs.write("p", log, NOW + timedelta(microseconds=999_999), b"last\nnext\n")
    assert read(logs, log, since=NOW + timedelta(seconds=1.5)) == b"next\n"


def test_a_log_is_whole_up_to_10_mib_and_then_keeps_its_end(logs, files):
    text = numbered(10 * 1024)
    log = printed(logs, "p", text)
    assert (read(logs, log), logs.tail("p", "c", 6000)) == (text, text[-6000 * 984 :])
    logs.write("p", log, NOW, b"more\n")
    assert read(logs, log) == text[len(text) // 2 :] + b"more\n"
    assert sum(size for _, size in files.sizes()) < 6 * MIB


def test_a_reader_keeps_its_lines_through_rotation_and_deletion(logs, files):
    log, text = printed(logs, "p", b""), numbered(20 * 1024)
    with logs.holding(log, cursor := logs.cursor(log, None)):
        logs.write("p", log, NOW, text)
        logs.remove("p")
        logs.write("p", log, NOW, b"too late\n")
        assert read(logs, log, cursor=cursor) == text
    assert list(files.sizes()) == []


def test_the_total_is_taken_from_the_largest_logs(files):
    files.max_total_bytes = MIB
    logs = Logs(files)
    for uid, count in {"small": 1, "large": 700, "medium": 400}.items():
        printed(logs, uid, numbered(count))
    again = Logs(files)
    assert [again.tail(uid, "c", 1000) for uid in ("small", "large", "medium")] == [numbered(1), b"", numbered(400)]
    assert [again.find(uid, "c").is_evicted for uid in ("small", "large")] == [False, True]


def test_files_are_private_and_stay_in_their_folder_and_a_torn_entry_is_passed_over(tmp_path):
    printed(Logs(DiskLogFiles(folder := tmp_path / "logs")), "../a@b", b"whole\n")
    (path,) = folder.iterdir()
    assert [stat.S_IMODE(entry.stat().st_mode) for entry in (folder, path)] == [0o700, 0o600]
    assert path.read_bytes() == b"2030-01-01T00:00:00.000000000Z stdout F whole\n"
    path.write_bytes(path.read_bytes() + b"2030-01-")
    (folder / "my@own@notes.log").touch()
    logs = Logs(DiskLogFiles(folder))
    assert logs.tail("../a@b", "c", 1) == b"whole\n"
    logs.keep_only(())
    assert [path.name for path in folder.iterdir()] == ["my@own@notes.log"]


def test_a_failing_disk_warns_once_and_the_log_goes_on_afterwards(tmp_path, caplog):
    (folder := tmp_path / "logs").touch()
    logs = Logs(DiskLogFiles(folder))
    with caplog.at_level(logging.WARNING, "kubeling"):
        log = printed(logs, "p", b"lost\n")
        logs.write("p", log, NOW, b"lost\n")
    folder.unlink()
    logs.write("p", log, NOW, b"kept\n")
    assert (read(logs, log), len(caplog.records)) == (b"kept\n", 1)


def test_logs_outlast_a_kill_and_go_with_their_pods(tmp_path):
    with up(tmp_path, "--no-system-pods") as server, kubeling.connect(server.kubeconfig) as client:
        for name in ("kept", "deleted", "unseen"):
            client.create(pod(name, r"logs='one\ntwo'", restartPolicy="Never"))
            client.wait(f"pod/{name}", lambda obj: obj["status"]["phase"] == "Succeeded")
        server.stop(signal.SIGKILL)
    with up(tmp_path, "--controllers", "namespace") as server, kubeling.connect(server.kubeconfig) as client:
        client.delete("pod/unseen")
        assert len(list((tmp_path / "logs").iterdir())) == 3
    with up(tmp_path, "--no-system-pods") as server, kubeling.connect(server.kubeconfig) as client:
        client.delete("pod/deleted")
        assert client.logs("kept") == "one\ntwo\n"
        assert len(list((tmp_path / "logs").iterdir())) == 1


@pytest.mark.parametrize("clear", [lambda path: path.unlink(), lambda path: path.write_bytes(b"")])
def test_a_log_goes_on_after_its_file_is_cleared_to_make_room(clear, tmp_path):
    logs = Logs(DiskLogFiles(tmp_path))
    log = logs.begin("pod", "container", replaces="")
    logs.write("pod", log, NOW, b"before\n")
    clear(*tmp_path.iterdir())
    logs.write("pod", log, NOW, b"after\n")
    assert read(logs, log) == read(logs, log, tail=5) == b"after\n"
