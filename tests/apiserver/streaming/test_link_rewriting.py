import asyncio
import gzip
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeling._apiserver.streaming.link_rewriting import LinkRewriter, rewritten_html

# Each @ is where the proxy's path belongs.
PAGE = (
    b"<!DOCTYPE html><A\nHREF = @/bare CLASS='a>b' hidden>1 < 2 \xff\xa0</A><!-- <a href='/no'> --><!-->"
    b"<img alt=\"<a href='/no'>\" src='@/a?b=1&copy=2'/><script src=\"@/s\">'<a href=\"/no\">'</SCRIPT>"
    b'<textarea><a href="/no"></textarea><a href="//other/no"><a href="mailto:/no"><a href><a href="@/"><a href="/cut'
)


def rewritten(pieces, encoding=""):
    async def body():
        for piece in pieces:
            yield piece

    async def collect():
        return b"".join([piece async for piece in rewritten_html(body(), encoding, LinkRewriter("/p", "api", "pod"))])

    return asyncio.run(collect())


@given(st.lists(st.integers(0, len(PAGE))))
def test_only_links_change_wherever_the_page_is_cut(cuts):
    page, cuts = PAGE.replace(b"@", b""), [0, *sorted(cuts), None]
    assert rewritten(page[start:end] for start, end in itertools.pairwise(cuts)) == PAGE.replace(b"@", b"/p")


def test_a_page_that_comes_byte_by_byte():
    assert rewritten(bytes([byte]) for byte in PAGE.replace(b"@", b"")) == PAGE.replace(b"@", b"/p")


@pytest.mark.parametrize("text", [b"<a ", b'<a b="', b"<a b= ", b"<!--", b"<a/", b"<"])
def test_a_tag_that_never_ends_is_passed_on(text):
    pieces = [text * 10_000] * 20
    assert rewritten(pieces) == b"".join(pieces)


@pytest.mark.parametrize("page", [b"<html>", gzip.compress(b"<html>")[:-1]], ids=["plain", "truncated"])
def test_a_page_that_is_not_compressed_as_it_claims_is_cut_short(page):
    with pytest.raises(ConnectionError):
        rewritten([page], "gzip")
