"""A real browser for the timeline's page: `python -m tests.support.browser PAGE PICTURE` takes a screenshot."""

import argparse
import contextlib
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

_PROGRAMS = ("chromium-headless-shell", "chromium", "google-chrome")
# No name resolves and no proxy is used, so neither the browser itself nor a faulty page reaches another machine.
_FLAGS = ("--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-quic", "--disable-gpu")


@contextlib.contextmanager
def chromium():
    """If it is missing the test is skipped, except in CI, where it fails."""
    if not (program := next(filter(None, map(shutil.which, _PROGRAMS)), None)):
        refuse = pytest.fail if os.environ.get("CI") else pytest.skip
        refuse("Chromium is not installed: run tools/debian-programs chromium-headless-shell")
    with (
        sync_playwright() as playwright,
        contextlib.closing(playwright.chromium.launch(executable_path=program, args=_FLAGS)) as browser,
    ):
        yield browser


@contextlib.contextmanager
def opened(browser, path, *, width=1280, height=800, **options):
    """A tab that shows a file. The page must request nothing else, and report no error."""
    requests, errors, url = [], [], path.absolute().as_uri()
    with browser.new_context(viewport={"width": width, "height": height}, offline=True, **options) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.on("console", lambda message: errors.append(message.text))
        page.goto(url)
        yield page
    assert (requests, errors) == ([url], [])


def main():
    parser = argparse.ArgumentParser(description="Takes a screenshot of a timeline.")
    parser.add_argument("page", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--width", type=int, default=1280)
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument("--scale", type=float, default=1.5, help="pixels of the picture for each of the page")
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--filter", default="", help="what to type into the filter")
    parser.add_argument("--click", action="append", default=[], metavar="TEXT", help="of a write's or mark's tooltip")
    flags = parser.parse_args()
    options = {"device_scale_factor": flags.scale, "color_scheme": "dark" if flags.dark else "light"}
    with chromium() as browser, opened(browser, flags.page, width=flags.width, height=flags.height, **options) as page:
        page.locator("#filter").fill(flags.filter)
        page.locator("#filter").blur()
        for text in flags.click:
            page.locator("#chart .write, #chart g.mark", has_text=text).last.click(force=True)
        page.screenshot(path=flags.picture)


if __name__ == "__main__":
    main()
