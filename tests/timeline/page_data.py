"""Reads the data that a page holds, with no browser."""

import json
import re


def data_in(page):
    return json.loads(re.search(r'<script id="data"[^>]*>([^<]*)</script>', page.read_text(encoding="utf-8"))[1])


def objects_in(page):
    return [f"{lane['kind']}/{lane['name']}" for lane in data_in(page)["lanes"] if not lane["isBackground"]]


def marks_in(page):
    return [(entry["mark"], entry["text"]) for entry in data_in(page)["runs"][-1]["entries"] if "mark" in entry]
