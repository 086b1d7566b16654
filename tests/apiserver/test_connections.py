"""The HTTP layer alone, with a handler of a few lines and limits that a test can reach."""

import asyncio
import contextlib
import queue

import pytest

from kubeling._apiserver.http.connection import Listener, bind
from kubeling._apiserver.http.limits import Limits
from kubeling._apiserver.http.messages import HttpResponse
from kubeling._controlplane.credentials import throwaway_credentials
from kubeling._util.loop_thread import LoopThread
from tests.support.wire import Wire, request

KIB = 1024


class Site:
    """A listener in a thread of its own, with a path for each kind of response."""

    def __init__(self, stack, **limits):
        self.stack, self.thread = stack, LoopThread("site")
        self.seen, self.released, self.chunks_made = queue.Queue(), asyncio.Event(), 0
        self.listener = Listener(self.handle, Limits(**limits))
        bound = bind("127.0.0.1", 0)
        self.port = bound.getsockname()[1]
        stack.callback(self.thread.close)
        self.thread.run(self.listener.start(bound, throwaway_credentials()[1]))
        stack.callback(lambda: self.thread.run(self.listener.close()))

    async def handle(self, asked):
        if asked.path == "/held":
            self.seen.put("held")
            await self.released.wait()
            self.seen.put("finished")
        elif asked.path in ("/flood", "/quiet"):
            return HttpResponse(200, stream=self.stream(asked.path == "/flood"))
        elif asked.path == "/tunnel":
            return HttpResponse(101, headers=[("Upgrade", "shout"), ("Connection", "Upgrade")], upgrade=self.shout)
        return HttpResponse(200, f"{asked.path} {asked.headers.first('x')} ".encode() + asked.body)

    async def stream(self, floods):
        try:
            yield b"first"
            while floods and self.chunks_made < 10_000:
                self.chunks_made += 1
                yield bytes(64 * KIB)
            await asyncio.Event().wait()
        finally:
            self.seen.put("stream ended")

    async def shout(self, tunnel):
        while (data := await tunnel.receive()) != b"bye":
            await tunnel.send(data.upper())

    def connect(self, **options):
        return self.stack.enter_context(Wire(self.port, **options))

    def release(self):
        async def release():
            self.released.set()

        self.thread.run(release())

    def next_seen(self):
        return self.seen.get(timeout=30)

    def answers(self):
        return self.connect().send(request("GET", "/ping")).answer().code == 200


@pytest.fixture
def site_with():
    with contextlib.ExitStack() as stack:
        yield lambda **limits: Site(stack, **limits)


@pytest.fixture
def site(site_with):
    return site_with()


def test_pipelined_requests_are_answered_in_order_even_behind_a_slow_one(site):
    paths = ["/held", *(f"/{number}" for number in range(100))]
    wire = site.connect().send(b"".join(request("GET", path) for path in paths))
    assert site.next_seen() == "held"
    assert site.answers()
    site.release()
    assert [wire.answer().body.split()[0].decode() for _ in paths] == paths
    assert wire.send(request("GET", "/more")).answer().code == 200


def test_a_request_may_arrive_a_byte_at_a_time(site):
    wire = site.connect()
    for byte in request("POST", "/a%20b", b"body", X="y"):
        wire.send(bytes([byte]))
    assert wire.answer().body == b"/a b y body"


def test_a_chunked_body_is_joined_and_its_trailer_is_no_header(site):
    chunks = b"3;note=1\r\nabc\r\n2\r\nde\r\n0\r\nX: smuggled\r\n\r\n"
    assert site.connect().send(request("POST", "/", Transfer_Encoding="chunked") + chunks).answer().body == b"/  abcde"


def test_expect_gets_100_continue_before_the_body(site):
    wire = site.connect().send(request("POST", "/", Expect="100-continue", Content_Length=4))
    assert wire.head().code == 100
    assert wire.send(b"body").answer().body == b"/  body"


def test_head_has_the_length_and_no_body(site):
    wire = site.connect().send(request("HEAD", "/abc") + request("HEAD", "/quiet") + request("GET", "/next"))
    assert wire.head().headers["content-length"] == "6"
    assert wire.head().code == 200
    assert wire.answer().body == b"/next  "


@pytest.mark.parametrize("last", [request("GET", "/", Connection="close"), b"GET / HTTP/1.0\r\n\r\n"])
def test_a_connection_ends_when_its_client_says_so(site, last):
    wire = site.connect().send(last + request("GET", "/ignored"))
    assert wire.answer().headers["connection"] == "close"
    assert wire.rest() == b""


SMUGGLED = request("GET", "/smuggled")
MALFORMED = {
    "two lengths": (b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 0\r\nContent-Length: 9\r\n\r\n", 400),
    "a length and chunks": (request("POST", "/", Content_Length=5, Transfer_Encoding="chunked") + b"0\r\n\r\n", 400),
    "a negative length": (request("POST", "/", Content_Length=-1), 400),
    "a vast length": (request("POST", "/", Content_Length=10**30), 400),
    "another encoding": (request("POST", "/", Transfer_Encoding="gzip, chunked") + b"0\r\n\r\n", 501),
    "a bad chunk size": (request("POST", "/", Transfer_Encoding="chunked") + b"zz\r\n", 400),
    "a space before the colon": (b"GET / HTTP/1.1\r\nHost: h\r\nContent-Length : 4\r\n\r\n", 400),
    "no host": (request("GET", "/", Host=None), 400),
    "a control character": (request("GET", "/", X="a\0b"), 400),
    "no HTTP": (b"\x00\x01hello\r\n\r\n", 400),
    "an unknown expectation": (request("POST", "/", Expect="miracle"), 417),
    "an announced body that is too large": (request("POST", "/", Expect="100-continue", Content_Length=1 << 22), 413),
}


@pytest.mark.parametrize(("data", "code"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_request_is_refused_and_nothing_after_it_is_read(site, data, code):
    wire = site.connect().send(request("GET", "/before") + data + SMUGGLED)
    assert wire.answer().code == 200
    refusal = wire.answer()
    assert (refusal.code, refusal.json["kind"]) == (code, "Status")
    assert wire.rest() == b""


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_is_refused_and_the_connection_goes_on(site_with, chunked):
    wire = site_with(body_bytes=100 * KIB).connect()
    for size, code in ((100 * KIB + 1, 413), (100 * KIB, 200)):
        in_chunks = request("POST", "/", Transfer_Encoding="chunked") + b"%x\r\n%b\r\n0\r\n\r\n" % (size, bytes(size))
        assert wire.send(in_chunks if chunked else request("POST", "/", bytes(size))).answer().code == code


ENDLESS = {
    "target": (b"GET /", b"a"),
    "header": (b"GET / HTTP/1.1\r\nX: ", b"a"),
    "headers": (b"GET / HTTP/1.1\r\n", b"X:\r\n"),
    "trailer": (request("POST", "/", Transfer_Encoding="chunked") + b"0\r\nX: ", b"a"),
    "chunk extension": (request("POST", "/", Transfer_Encoding="chunked") + b"1;", b"a"),
}


@pytest.mark.parametrize(("start", "filler"), ENDLESS.values(), ids=ENDLESS)
def test_a_head_that_never_ends_is_cut_off(site_with, start, filler):
    site = site_with(header_bytes=32 * KIB)
    wire = site.connect()
    with contextlib.suppress(OSError):
        wire.send(start + filler * (2048 * KIB // len(filler)))
    assert wire.rest()[:12] in (b"HTTP/1.1 431", b"")
    assert site.answers()


def test_headers_over_the_limit_are_named_as_the_cause(site_with):
    refusal = site_with(header_bytes=32 * KIB).connect().send(request("GET", "/", X="a" * 33 * KIB)).answer()
    assert (refusal.code, refusal.json["message"]) == (431, "the request's headers are over the limit of 32768 bytes")


def test_large_requests_share_a_budget_that_small_ones_do_not_need(site_with):
    site, large = site_with(buffered_bytes=100 * KIB), bytes(100 * KIB)
    holder = site.connect().send(request("POST", "/held", large))
    assert site.next_seen() == "held"
    wire = site.connect()
    refusal = wire.send(request("POST", "/", large)).answer()
    assert (refusal.code, refusal.headers["retry-after"]) == (429, "1")
    assert wire.send(request("POST", "/", bytes(8 * KIB))).answer().code == 200
    site.release()
    assert holder.answer().code == 200
    assert wire.send(request("POST", "/", large)).answer().code == 200


def test_a_client_that_leaves_midway_is_not_served_and_gives_its_share_back(site_with):
    site = site_with(buffered_bytes=100 * KIB)
    for _ in range(3):
        wire = site.connect().send(request("POST", "/held", bytes(100 * KIB))[:-1])
        wire.half_close()
        assert wire.rest() == b""
    assert site.connect().send(request("POST", "/", bytes(100 * KIB))).answer().code == 200
    assert site.seen.empty()


def test_a_whole_request_is_carried_out_though_its_client_half_closes(site):
    wire = site.connect().send(request("POST", "/held", b"body"))
    assert site.next_seen() == "held"
    wire.half_close()
    wire.rest()
    site.release()
    assert site.next_seen() == "finished"


def test_a_stream_ends_when_its_client_leaves(site):
    wire = site.connect().send(request("GET", "/quiet"))
    wire.head()
    wire.close()
    assert site.next_seen() == "stream ended"


@pytest.mark.parametrize("sent", [b"", request("GET", "/"), b"GET / HT", request("POST", "/", b"body")[:-1]])
def test_an_idle_or_slow_connection_is_dropped(site_with, sent):
    rest = site_with(idle_seconds=0.3, transfer_seconds=0.3).connect().send(sent).rest()
    assert rest == b"" or rest.count(b"HTTP/1.1 200") == sent.count(b"GET / HTTP") == 1


def test_a_slow_answer_or_a_quiet_stream_is_not_idle(site_with):
    site = site_with(idle_seconds=1, transfer_seconds=1)
    held, quiet = (site.connect().send(request("GET", path)) for path in ("/held", "/quiet"))
    assert site.next_seen() == "held"
    assert quiet.head().code == 200
    assert site.connect().rest() == b""
    assert site.seen.empty()
    site.release()
    assert held.answer().code == 200


def test_a_client_that_does_not_read_holds_its_stream_back_and_is_dropped(site_with):
    site = site_with(transfer_seconds=1)
    site.connect(small_window=True).send(request("GET", "/flood"))
    assert site.answers()
    assert site.next_seen() == "stream ended"
    assert site.chunks_made < 200


def test_at_the_connection_limit_an_idle_one_makes_room_and_a_busy_one_does_not(site_with):
    site = site_with(connections=2)
    idler = site.connect()
    assert idler.send(request("GET", "/")).answer().code == 200
    for _ in range(2):
        site.connect().send(request("GET", "/held"))
        assert site.next_seen() == "held"
    assert idler.rest() == b""
    refusal = site.connect().answer()
    assert (refusal.code, refusal.headers["retry-after"]) == (429, "1")
    assert "2 connections are busy" in refusal.json["message"]


def test_a_response_may_take_the_connection_over(site):
    wire = site.connect().send(request("GET", "/tunnel", Connection="Upgrade", Upgrade="shout") + b"early")
    assert wire.head() == (101, {"upgrade": "shout", "connection": "Upgrade"}, b"")
    assert wire.reader.read(5) == b"EARLY"
    assert wire.send(b"late").reader.read(4) == b"LATE"
    assert wire.send(b"bye").rest() == b""


def test_a_drain_answers_what_is_under_way_and_ends_the_rest(site):
    idler, held, quiet = site.connect(), site.connect(), site.connect()
    assert idler.send(request("GET", "/")).answer().code == 200
    held.send(request("GET", "/held"))
    assert site.next_seen() == "held"
    assert (quiet.send(request("GET", "/quiet")).head().code, quiet.chunk()) == (200, b"first")
    site.thread.run(site.listener.drain(0))
    assert (idler.rest(), quiet.rest()) == (b"", b"0\r\n\r\n")
    with pytest.raises(ConnectionError):
        site.connect()
    site.release()
    answer = held.answer()
    assert (answer.code, answer.headers["connection"]) == (200, "close")
