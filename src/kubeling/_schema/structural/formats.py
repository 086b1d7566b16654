"""The string formats of custom resources (kube-openapi's strfmt). Each `read_` function raises ValueError."""

from __future__ import annotations

import base64
import ipaddress
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from urllib.parse import SplitResult, urlsplit

from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import EPOCH, parse_duration_nanos

_SECOND = 10**9
# Each key lists a unit's abbreviations, and last the prefix of its full names.
_NAMED_UNITS = {
    ("ns", "nano"): 1,
    ("us", "µs", "micro"): 1000,
    ("ms", "milli"): 10**6,
    ("s", "sec"): _SECOND,
    ("m", "min"): 60 * _SECOND,
    ("h", "hr", "hour"): 3600 * _SECOND,
    ("d", "day"): 86400 * _SECOND,
    ("w", "wk", "week"): 7 * 86400 * _SECOND,
}
_DATE_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:[.,](\d+))?(Z|[-+]\d\d:\d\d)", re.ASCII)
_OCTET = r"\s*(0|[1-9]\d?|1\d\d|2[0-4]\d|25[0-5])\s*"
_ATOM = r"[^\s\x00-\x1f()<>\[\]:;@\\,.\"]+"
_MAILBOX = rf"({_ATOM}(\.{_ATOM})*|\"[^\"]+\")@({_ATOM}(\.{_ATOM})*|\[[0-9a-f:.]+\])"
_CARD = r"4\d{12}(\d{3})?|5[1-5]\d{14}|6(011|5\d\d)\d{12}|3[47]\d{13}|3(0[0-5]|[68]\d)\d{11}|(2131|1800|35\d{3})\d{11}"


def read_bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def read_date(text: str) -> int:
    """In nanoseconds since the epoch."""
    if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        raise ValueError("not a date")
    return (date.fromisoformat(text) - EPOCH.date()).days * 86400 * _SECOND


def read_date_time(text: str) -> int:
    """In nanoseconds since the epoch."""
    parts = _DATE_TIME.fullmatch(text.upper())
    if not parts:
        raise ValueError("not an RFC 3339 time")
    seconds = (datetime.fromisoformat(parts[1] + parts[3]) - EPOCH) // timedelta(seconds=1)
    return seconds * _SECOND + int((parts[2] or "").ljust(9, "0")[:9])


def read_duration(text: str) -> int:
    """In nanoseconds. Besides Go's spelling it takes words, as in `3 days`."""
    try:
        return parse_duration_nanos(text)
    except ValueError:
        terms = [
            int(amount) * nanos
            for amount, word in re.findall(r"([0-9]{1,18})\s*([a-zµ]+)", text.lower())
            for spellings, nanos in _NAMED_UNITS.items()
            if word in spellings or word.startswith(spellings[-1])
        ]
        if not terms:
            raise
        return sum(terms)


def read_request_uri(text: str) -> SplitResult:
    """An absolute URL, or an absolute path."""
    has_scheme = re.match(r"[A-Za-z][-+.A-Za-z0-9]*:", text)
    try:
        if re.search(r"[\x00-\x1f\x7f]", text):
            raise ValueError("net/url: invalid control character in URL")
        if not has_scheme and not text.startswith("/") and text != "*":
            raise ValueError("invalid URI for request" if text else "empty url")
        parts = urlsplit(text)
        host = parts.netloc.rpartition("@")[2]
        if port := re.search(r":[0-9]*[^0-9:\]][^:\]]*\Z", host):
            raise ValueError(f"invalid port {quote(port[0])} after host")
        if illegal := re.search(r"[ \\^`{|}]", host):
            raise ValueError(f"invalid character {quote(illegal[0])} in host name")
        if escape := re.search(r"%(?![0-9a-fA-F]{2}).{0,2}", parts.netloc + parts.path):
            raise ValueError(f"invalid URL escape {quote(escape[0])}")
    except ValueError as error:
        raise ValueError(f"parse {quote(text)}: {error}") from None
    return parts


def _parses_with(read: Callable[[str], object]) -> Callable[[str], bool]:
    def attempt(text: str) -> bool:
        try:
            read(text)
        except ValueError:
            return False
        return True

    return attempt


def _matching(pattern: str) -> Callable[[str], object]:
    return lambda text: re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE)


def _uuid(version: str = "[0-9a-f]", variant: str = "[0-9a-f]") -> Callable[[str], object]:
    return _matching(rf"[0-9a-f]{{8}}-?[0-9a-f]{{4}}-?{version}[0-9a-f]{{3}}-?{variant}[0-9a-f]{{3}}-?[0-9a-f]{{12}}")


def _without_leading_zeros(text: str) -> str:
    return re.sub(r"(?<![0-9a-fA-F])0+(?=[0-9])", "", text).replace("%", "!")


def _is_address(text: str) -> bool:
    return _parses_with(ipaddress.ip_address)(_without_leading_zeros(text))


def _is_cidr(text: str) -> bool:
    has_prefix_length = "/" in text and text.rpartition("/")[2].isdigit()
    return has_prefix_length and _parses_with(ipaddress.ip_interface)(_without_leading_zeros(text))


def _is_hostname(text: str) -> bool:
    # Any letter or symbol of Unicode counts as a letter.
    plain = re.sub(r"[^\x00-\x7f]", "a", re.sub(r"[$+<=>^`|~]", "0", text))
    is_short = len(text.encode()) <= 255 and all(len(label.encode()) <= 63 for label in text.split("."))
    pattern = r"[a-z0-9](-?[a-z0-9]{0,62})?|([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\.)+[a-z]{2,63}"
    return is_short and bool(_matching(pattern)(plain))


def _is_isbn(text: str, length: int) -> bool:
    digits = re.sub(r"[\s-]", "", text)
    if not re.fullmatch("[0-9]{9}[0-9X]" if length == 10 else "[0-9]{13}", digits):
        return False
    if length == 10:
        return sum(place * "0123456789X".index(digit) for place, digit in enumerate(digits, 1)) % 11 == 0
    return sum(int(digit) * (3 if place % 2 else 1) for place, digit in enumerate(digits)) % 10 == 0


def _is_card(text: str) -> bool:
    digits = re.sub(r"[^0-9]", "", text)
    doubled = (sum(divmod(int(digit) * (2 if place % 2 else 1), 10)) for place, digit in enumerate(reversed(digits)))
    return bool(re.fullmatch(_CARD, digits)) and sum(doubled) % 10 == 0


_CHECKS: dict[str, Callable[[str], object]] = {
    "bsonobjectid": _matching("[0-9a-f]{24}"),
    "byte": _matching("([a-z0-9+/]{4})*([a-z0-9+/]{2}==|[a-z0-9+/]{3}=|[a-z0-9+/]{4})"),
    "cidr": _is_cidr,
    "creditcard": _is_card,
    "date": _parses_with(read_date),
    "datetime": _parses_with(lambda text: read_date_time(re.sub(r"[-+][0-9]{2}:[0-9]{2}\Z", "Z", text))),
    "duration": _parses_with(read_duration),
    "email": _matching(rf" *+({_MAILBOX}|[^<>@]*<{_MAILBOX}>) *"),
    "hexcolor": _matching("#?([0-9a-f]{3}|[0-9a-f]{6})"),
    "hostname": _is_hostname,
    "ipv4": lambda text: "." in text and _is_address(text),
    "ipv6": lambda text: ":" in text and _is_address(text),
    "isbn": lambda text: _is_isbn(text, 10) or _is_isbn(text, 13),
    "isbn10": lambda text: _is_isbn(text, 10),
    "isbn13": lambda text: _is_isbn(text, 13),
    "mac": _matching(
        r"[0-9a-f]{2}([:-])[0-9a-f]{2}((\1[0-9a-f]{2}){4}|(\1[0-9a-f]{2}){6}|(\1[0-9a-f]{2}){18})"
        r"|[0-9a-f]{4}((\.[0-9a-f]{4}){2,3}|(\.[0-9a-f]{4}){9})"
    ),
    "rgbcolor": _matching(rf"rgb\({_OCTET},{_OCTET},{_OCTET}\)"),
    "ssn": _matching(r"\d{3}[- ]\d{2}[- ]\d{4}"),
    "uri": _parses_with(read_request_uri),
    "uuid": _uuid(),
    "uuid3": _uuid("3"),
    "uuid4": _uuid("4", "[89ab]"),
    "uuid5": _uuid("5", "[89ab]"),
}


def is_known(format_: str) -> bool:
    return format_ == "password" or format_.replace("-", "") in _CHECKS


def conforms(format_: str, text: str) -> bool:
    """Any text conforms to a format that Kubernetes does not know."""
    check = _CHECKS.get(format_.replace("-", ""))
    return check is None or bool(check(text))
