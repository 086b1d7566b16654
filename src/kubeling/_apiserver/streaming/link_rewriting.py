"""Makes a proxied response's redirects and links lead through the proxy too (`proxy.Transport`)."""

from __future__ import annotations

import asyncio
import contextlib
import posixpath
import re
import zlib
from collections.abc import AsyncGenerator
from urllib.parse import quote, unquote

from msgspec import Struct

# The characters that need no escape in a path, besides the unreserved ones.
PATH_CHARACTERS = "/:@,;=+$&"
# The content codings that can be rewritten, with zlib's `wbits` for each. Kubernetes takes "deflate" to be raw.
HTML_ENCODINGS = {"": 0, "gzip": 31, "deflate": -15}

# The attributes that hold a URL, each with its elements.
_LINKS = {
    "action": ("form",),
    "background": ("body",),
    "cite": ("blockquote", "del", "ins", "q"),
    "classid": ("object",),
    "codebase": ("applet", "object"),
    "data": ("object",),
    "formaction": ("button", "input"),
    "href": ("a", "area", "base", "link"),
    "icon": ("command",),
    "longdesc": ("frame", "iframe", "img"),
    "manifest": ("html",),
    "poster": ("video",),
    "profile": ("head",),
    "src": ("audio", "embed", "frame", "iframe", "img", "input", "script", "source", "video"),
    "usemap": ("img", "input", "object"),
}
# The elements whose content is text, and has no tags.
_RAW_TEXT = ("iframe", "noembed", "noframes", "noscript", "script", "style", "textarea", "title", "xmp")
_URL = re.compile(r"((?:[A-Za-z][-+.A-Za-z0-9]*:)?//([^/?#]*+))?+(/[^?#]*)(.*)", re.DOTALL)
_START, _END_OF_COMMENT = re.compile(r"<(?:!--|[A-Za-z])"), re.compile("-->")
_ATTRIBUTE = re.compile(
    r"""([^\s/>][^\s/>=]*+)(?:\s*+=\s*+(?:"([^"]*+)(?:"|\Z)|'([^']*+)(?:'|\Z)|([^\s>]*+)))?+""", re.ASCII
)
# A start tag, in which only the element's name is a group.
_TAG = re.compile(rf"<([^\s/>]++)(?:[\s/]|{_ATTRIBUTE.pattern.replace('([', '(?:[')})*+>", re.ASCII)
# A longer tag is passed on as it is.
_MAX_TAG_LENGTH = _PIECE_BYTES = 64 * 1024


class LinkRewriter(Struct, frozen=True):
    """The proxy's path, the host that the client asked for, and the pod's own address and port."""

    prefix: str
    client_host: str
    pod_host: str

    def rewrite(self, url: str) -> str:
        """A relative URL and one to another host stay as they are."""
        parts = _URL.fullmatch(url)
        if not parts or parts[2] not in (None, self.client_host, self.pod_host):
            return url
        origin, path = parts[1] if parts[2] == self.client_host else "", parts[3]
        if not unquote(path).startswith(unquote(self.prefix)):
            path = self.prefix + cleaned(path)
        return origin + path.replace(" ", quote(" ")) + parts[4]


def cleaned(path: str) -> str:
    """An absolute path without dot segments or doubled slashes. A slash at its end stays."""
    clean = posixpath.normpath("/" + path.lstrip("/"))
    return clean + "/" if path.endswith("/") and clean != "/" else clean


class _HtmlRewriter:
    """Rewrites a page piece by piece. Only links change, so a page in any ASCII-based encoding stays whole."""

    def __init__(self, links: LinkRewriter) -> None:
        self._links, self._held = links, ""
        # What ends the comment or the raw text that has begun.
        self._end: re.Pattern[str] | None = None

    def feed(self, data: bytes) -> bytes:
        text, at, output = self._held + data.decode("latin-1"), 0, []
        while True:
            found = (self._end or _START).search(text, at)
            if not found:
                # The last characters may be the beginning of what is sought.
                mark = text.rfind("<", -len("</textarea"))
                end = max(at, min(len(text) if mark < 0 else mark, len(text) - 2 * text.endswith("-")))
                break
            if self._end or found[0] == "<!--":
                # A comment may end with the dashes that begin it.
                self._end, end = (None, found.end()) if self._end else (_END_OF_COMMENT, found.end() - 2)
                output.append(text[at:end])
                at = end
            elif tag := _TAG.match(text, found.start()):
                output += [text[at : found.start()], self._rewritten(tag)]
                at = tag.end()
                if tag[1].lower() in _RAW_TEXT:
                    self._end = re.compile(f"</{tag[1].lower()}", re.IGNORECASE)
            else:
                end = found.start() if len(text) - found.start() < _MAX_TAG_LENGTH else len(text)
                break
        self._held = text[end:]
        return "".join([*output, text[at:end]]).encode("latin-1")

    def flush(self) -> bytes:
        return self._held.encode("latin-1")

    def _rewritten(self, tag: re.Match[str]) -> str:
        element, text, at, parts = tag[1].lower(), tag.string, tag.start(), []
        for attribute in _ATTRIBUTE.finditer(text, tag.end(1), tag.end()):
            if element in _LINKS.get(attribute[1].lower(), ()) and (value := attribute.lastindex or 1) > 1:
                parts += [text[at : attribute.start(value)], self._links.rewrite(attribute[value])]
                at = attribute.end(value)
        return "".join([*parts, text[at : tag.end()]])


async def rewritten_html(
    body: AsyncGenerator[bytes, None], encoding: str, links: LinkRewriter
) -> AsyncGenerator[bytes, None]:
    """Raises `ConnectionError` if the body is not in the encoding that it claims."""
    html = _HtmlRewriter(links)
    async with contextlib.aclosing(body):
        if not encoding:
            async for data in body:
                yield html.feed(data)
            yield html.flush()
            return
        wbits = HTML_ENCODINGS[encoding]
        inflater, deflater = zlib.decompressobj(wbits), zlib.compressobj(wbits=wbits)
        try:
            has_begun = False
            async for data in body:
                has_begun = True
                while piece := inflater.decompress(data, _PIECE_BYTES):
                    yield deflater.compress(html.feed(piece)) + deflater.flush(zlib.Z_SYNC_FLUSH)
                    data = inflater.unconsumed_tail
                    await asyncio.sleep(0)
                if inflater.unused_data:
                    raise zlib.error
            if has_begun and not inflater.eof:
                raise zlib.error
        except zlib.error:
            raise ConnectionAbortedError(f"the page is not valid {encoding}") from None
        yield deflater.compress(html.flush()) + deflater.flush()
