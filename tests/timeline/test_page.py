"""The page, in a real browser. `opened` fails a test whose page makes a request or reports an error."""

from datetime import UTC, datetime

import pytest

import kubeling
from kubeling._storage.backend import Key
from kubeling._timeline.page import write_page
from kubeling._timeline.recording import Author, CommittedWrite, Moment, Recording
from kubeling.testing import Fault
from tests.support.browser import chromium, opened
from tests.support.objects import config_map, deployment
from tests.testkit.objects import secret

MARKUP = "</script><!--<script>\u2028<img src=x onerror=alert(1)> $data &amp; \\u003c"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    def show(runs, **arguments):
        write_page(tmp_path / "page.html", runs, **arguments)
        return opened(browser, tmp_path / "page.html")

    return show


def recorded(*, is_trial):
    with kubeling.Cluster() as cluster:
        timeline, client = cluster._host.record_timeline(), cluster.client()
        client.create(config_map("settings", data={"mode": "old"}))
        client.create(deployment("web", replicas=2))
        cluster.settle()
        if is_trial:
            with cluster.inject(Fault(500), verb="patch"), pytest.raises(kubeling.ApiError):
                client.patch("configmap/settings", {"data": {"mode": "new"}})
        else:
            client.patch("configmap/settings", {"data": {"mode": "new"}})
            client.create(secret("cert", key="value"))
    return timeline.recording()


@pytest.fixture(scope="module")
def clean():
    return recorded(is_trial=False)


def created(name, elapsed, **fields):
    at, obj = (
        Moment(elapsed, datetime(2030, 1, 1, tzinfo=UTC)),
        config_map(name, uid=name, resourceVersion="1") | fields,
    )
    return CommittedWrite(at, Key("configmaps", "default", name), Author("me", "operator"), "create", "", None, obj)


def names(page):
    return page.locator(".lane .name").all_text_contents()


def kinds(page):
    return [name.partition("/")[0] for name in names(page)]


def write(page, tooltip):
    return page.locator("#rows .write", has_text=tooltip)


def headline(page):
    return page.locator("#details h2").text_content()


def test_lanes_are_under_their_owners_and_a_click_shows_what_changed(show, clean):
    with show({"run": clean}) as page:
        assert kinds(page) == ["configmap", "deployment", "replicaset", "pod", "pod", "secret"]
        lefts = [name.bounding_box()["x"] for name in page.locator(".lane .name").all()]
        assert lefts[0] == lefts[1] == lefts[5] < lefts[2] < lefts[3] == lefts[4]

        write(page, "updated configmap/settings").click()
        assert headline(page) == "kubeling updated configmap/settings in default"
        assert page.locator("#details td").all_text_contents() == ["data.mode", "old", "new"]
        page.locator(".lane", has_text="secret/cert").click()
        assert 'data:\n  key: "***"' in page.locator("#details pre").text_content()

        fill = "node => getComputedStyle(node).fill"
        legend = {
            button.text_content(): button.locator("path").evaluate(fill)
            for button in page.locator("#authors button:visible").all()
        }
        assert len(set(legend.values())) == len(legend) == 5
        assert write(page, "kube-scheduler updated").first.evaluate(fill) == legend["kube-scheduler"]

        background = "getComputedStyle(document.body).backgroundColor"
        light = page.evaluate(background)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(background) != light


def test_filters_choose_objects_fields_and_writers(show, clean):
    with show({"run": clean}) as page:
        for text, wanted in [
            ("POD", ["pod", "pod"]),
            ("data.mode", ["configmap"]),
            ("web deployment-controller", ["deployment", "replicaset"]),
            ("nothing-like-it", []),
        ]:
            page.get_by_label("Filter").fill(text)
            assert kinds(page) == wanted
        page.get_by_label("Filter").fill("")
        page.get_by_role("button", name="kube-scheduler").click()
        assert kinds(page) == ["pod", "pod"]
        page.get_by_label("Background").check()
        assert kinds(page) == ["pod", "pod", "event", "event"]


def test_the_keyboard_reaches_every_write(show, clean):
    with show({"run": clean}) as page:
        for key, wanted in [
            ("ArrowRight", "kubeling created configmap/settings"),
            ("ArrowRight", "kubeling created deployment/web"),
            ("ArrowUp", "kubeling created configmap/settings"),
            ("Shift+ArrowRight", "kubeling updated configmap/settings"),
            ("Enter", "Last state of configmap/settings"),
            ("End", "kubeling created secret/cert"),
        ]:
            page.keyboard.press(key)
            assert headline(page) == f"{wanted} in default"
        page.keyboard.press("Escape")
        page.keyboard.type("/secret")
        assert (page.locator("#details").is_hidden(), kinds(page)) == (True, ["secret"])


def test_two_runs_show_where_they_part_and_how_they_end(show, clean):
    runs, highlight = {"clean": clean, "trial": recorded(is_trial=True)}, {Key("configmaps", "default", "settings")}
    with show(runs, highlight=highlight) as page:
        assert [name[-2:] for name in names(page) if name.startswith("pod/")] == ["-*", "-*"]
        page.get_by_label("Only differences").check()
        assert page.locator(".lane").all_text_contents() == [
            "configmap/settings" + "ends differently",
            "secret/cert" + "written in one run",
        ]
        assert (page.locator("#rows .halo").count(), page.locator("#rows .parted").count()) == (3, 2)
        page.locator("#head .fault text").click()
        assert headline(page) == "fault: status 500: patch configmaps settings"
        write(page, "got 500").click()
        page.keyboard.press("r")
        assert headline(page) == "kubeling updated configmap/settings in default"
        page.keyboard.press("Enter")
        assert page.locator("#details tr", has_text="data.mode").locator("td").all_text_contents()[1:] == ["new", "old"]


def test_zoom_tells_apart_writes_that_are_microseconds_apart(show):
    def gap():
        return write(page, "configmap/c").bounding_box()["x"] - write(page, "configmap/b").bounding_box()["x"]

    entries = [created(name, at) for name, at in zip("abcd", (0, 5, 5.00002, 10), strict=True)]
    with show({"run": Recording(tuple(entries))}) as page:
        assert gap() > 50
        page.get_by_label("By time").check()
        assert gap() < 1
        write(page, "configmap/b").click()
        page.keyboard.type("+" * 17)
        assert gap() > 50
        before = write(page, "configmap/b").bounding_box()
        page.mouse.move(before["x"] - 50, before["y"])
        page.mouse.down()
        page.mouse.move(before["x"] + 50, before["y"])
        page.mouse.up()
        assert write(page, "configmap/b").bounding_box()["x"] == pytest.approx(before["x"] + 100, abs=1)
        page.get_by_role("button", name="Fit").click()
        assert gap() < 1


def test_text_stays_text(show, cluster):
    timeline = cluster._host.record_timeline()
    timeline.mark("fault", MARKUP)
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    cluster.client().create(role | {"metadata": {"name": "<img src=x>", "annotations": {"a": f"{MARKUP}\nmore"}}})
    entries = (*timeline.recording().entries, created("numbers", 9, data={"__proto__": 2**63 - 1}))
    recording = Recording(entries, dropped=1200)
    with show({MARKUP: recording}, title=f"{MARKUP}\udcff", notes=[MARKUP]) as page:
        assert page.evaluate("title => document.querySelector('h1').textContent === title + '\\udcff'", MARKUP)
        assert page.locator("#notes").text_content() == MARKUP
        assert "1,200" in page.locator("#dropped").inner_text()
        page.locator("#head .fault circle").click()
        assert headline(page) == f"fault: {MARKUP}"
        write(page, "created clusterrole/<img src=x>").click()
        assert MARKUP in page.locator("#details pre").text_content()
        write(page, "numbers").click()
        assert "__proto__: 9223372036854775807" in page.locator("#details pre").text_content()
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_ten_thousand_writes_make_only_the_elements_that_are_on_the_screen(show):
    entries = [created(f"m{number}" if number % 2 else "busy", number / 1000) for number in range(10_000)]
    with show({"run": Recording(tuple(entries))}) as page:
        assert page.locator("#count").text_content() == "10,000 of 10,000 writes, to 5,001 objects"
        assert page.locator("*").count() < 1500
        page.keyboard.press("End")
        page.locator(".lane.selected", has_text="configmap/m9999").wait_for()
        assert page.locator("*").count() < 1500


def test_a_run_with_no_writes_has_a_page(show):
    with show({"run": Recording(())}) as page:
        for key in ("ArrowRight", "ArrowDown", "Enter", "End", "r", "+", "0"):
            page.keyboard.press(key)
        assert page.locator("#count").text_content() == "0 of 0 writes, to 0 objects"
