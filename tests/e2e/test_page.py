"""The status page, in headless Chromium."""

import json
import os
import re

import pytest
from harness import numbered, require_program, wait_until
from monitoring import spilled
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1100,1400"""


class Page:
    def __init__(self, driver):
        self.driver = driver

    def all(self, selector, attribute="textContent"):
        """A property of each match that is shown. One script, so that no refresh comes between."""
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter((node) => node.checkVisibility()).map((node) => node[arguments[1]])",
            selector,
            attribute,
        )

    def wait_for(self, selector, attribute="textContent"):
        return wait_until(lambda: self.all(selector, attribute), selector, pause=0.05)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def requested(self):
        return self.driver.execute_script(
            "return performance.getEntriesByType('resource').map((entry) => entry.name)"
        )

    def emulate(self, width, scheme):
        size = {"width": width, "height": 1400, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def style(self, selector, name):
        return self.find(selector).value_of_css_property(name)


def open_browser():
    options = webdriver.ChromeOptions()
    options.binary_location = require_program("chromium")
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(service=Service(require_program("chromedriver")), options=options)


@pytest.fixture(scope="module")
def browser():
    with open_browser() as driver:
        yield driver


@pytest.fixture
def page(browser):
    """Fails on an exception in the script, or anything that the security policy blocked."""
    page = Page(browser)
    page.emulate(1100, "light")
    yield page
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def fixed_filter(server, name, keys):
    created = server.filter(name, capacity=1000, fp_rate=0.01, when_full="saturate")
    created.count_seen("add", numbered("k", 0, keys))
    return created


def test_its_policy_allows_nothing_from_elsewhere(server):
    policy = server.get("/").ok().headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';")
    sources = {source for directive in policy.split(";") for source in directive.split()[1:]}
    assert sources == {"'none'", "'self'", "'script'", "data:"}


def test_an_empty_server_shows_a_command_that_works(server, page):
    page.driver.get(server.url)
    url, body = re.fullmatch(r"curl -X PUT (\S+) -d '(.*)'", page.wait_for("#command")[0]).groups()
    server.put(url.removeprefix(server.url), body).ok()
    assert page.wait_for(".name") == ["seen"]
    assert page.all("#empty") == [] and page.all(".fullness")[0].startswith("0 keys")
    server.stop()
    assert "out of date" in page.wait_for("#trouble")[0]
    assert page.all("#verdict") == ["Status unknown"]


def test_the_worst_come_first_with_their_history_and_skips(server, page):
    def samples():
        return server.get("/v1/history?name=z-over").ok().json["samples"]

    markup = "<img src=x onerror=alert(1)>"
    over = fixed_filter(server, "z-over", 3000)
    over.post("add?context=%3Cb%3Ewhy", {"keys": [markup, markup]}).ok()
    fixed_filter(server, "y-near", 850)
    rotating = server.filter("b-rotates", capacity=1000, fp_rate=0.01, when_full="rotate")
    rotating.count_seen("add", numbered("k", 0, 1950))
    server.cache("a-cache", capacity=10)
    wait_until(lambda: samples() and samples()[-1]["saturation"] > 2, "a sample", pause=0.1)
    estimated = over.status()["estimated_fp_rate"]
    assert samples()[-1]["estimated_fp_rate"] == pytest.approx(estimated)
    server.get("/v1/history?name=none").refused(404, "none")
    server.get("/v1/history").refused(400, "name")

    page.driver.get(server.url)
    assert page.wait_for(".name") == ["z-over", "y-near", "a-cache", "b-rotates"]
    assert page.all("#verdict") == ["1 critical, 1 warning, 2 ok"]
    assert page.all(".advice")[0] == over.status()["advice"]
    assert page.all(".estimated")[0] == f"{estimated * 100:.3g}%"
    bars = [page.style(f".card:nth-child({n}) .level", "background-color") for n in (1, 2, 3, 4)]
    assert len(set(bars)) == 3 and bars[2] == bars[3]

    assert page.wait_for(".card:first-child bdi")[0] == f"{markup} · <b>why"
    assert page.all("img, bdi *") == []
    lines = page.wait_for(".card:first-child :is(.target_fp_rate, .estimated_fp_rate)", "outerHTML")
    target_y, estimated_y = (float(re.findall(r"L[\d.]+ ([\d.]+)", line)[-1]) for line in lines)
    assert estimated_y < target_y

    wait_until(lambda: any("y-near/skips" in url for url in page.requested()), "its skips")
    assert all(url.startswith(server.url) for url in page.requested())
    searches = [url for url in page.requested() if "/skips" in url]
    assert {url.split("/")[-2] for url in searches} == {"z-over", "y-near"}
    assert all("since=" in url for url in searches)
    page.find(".card:last-child summary").click()
    page.wait_for(".card:last-child .target_fp_rate")

    light = page.style("body", "background-color")
    page.emulate(340, "dark")
    assert page.style("body", "background-color") != light
    assert page.all("html", "scrollWidth")[0] <= 340


def test_an_exact_filter_shows_its_guard_and_no_target(start, page):
    server = start("--max-memory", "8MiB")
    jobs = spilled(server, "jobs")
    jobs.count_seen("check", numbered("key", 0, 7))
    server.cache("users", capacity=10, kind="exact")
    status = jobs.status()
    page.driver.get(server.url)
    assert page.wait_for(".guard dd") == ["7", "40K", *[str(status["misses"])] * 2]
    assert page.all(".guard_fp_rate") == [f"{status['guard_fp_rate'] * 100:.3g}%"]
    assert page.all(".disk_bytes") == [f"{status['disk_bytes'] / 1024:.3g} KiB"]
    assert re.fullmatch(r"40K keys · room for [\d.]+M more", page.all(".fullness")[0])
    assert page.all("#verdict") == ["All is well: 2 ok"]
    assert page.all(".exact :is(.target, .measured, .plot)") == [] and page.all(".target") == ["1%"]
    page.emulate(340, "dark")
    assert page.all("html", "scrollWidth")[0] <= 340


def test_a_thousand_filters_are_paged_and_searched(start, page, tmp_path):
    filters = {f"f{i:03}": {"capacity": 10, "fp_rate": 0.1} for i in range(1000)}
    (tmp_path / "config").write_text(json.dumps({"filters": filters}))
    page.driver.get(start("--in-memory", "--config", tmp_path / "config").url)
    assert len(page.wait_for(".name")) == 50
    page.wait_for(".target_fp_rate")
    assert len({url for url in page.requested() if "/skips" in url}) <= 3
    page.find("#more").click()
    assert len(page.all(".name")) == 100
    page.find("#search").send_keys("F987")
    assert page.all(".name") == ["f987"]


def test_a_damaged_filter_shows_only_why(server, page):
    damaged = fixed_filter(server, "damaged", 1)
    server.stop()
    next(server.data.rglob("*.filter")).write_bytes(b"not a filter" * 20)
    page.driver.get(server.start().url)
    assert page.wait_for(".advice") == [damaged.status()["advice"]]
    assert page.all(".rate, .bar, .plot") == []


def test_a_watched_filter_has_gaps_and_no_skips(server, page):
    watched = fixed_filter(server, "jobs", 10).status() | {"source": "127.0.0.1:6379"}
    watched |= {"name": "<i>a/b?c", "fill": None, "target_fp_rate": None, "measured_fp_rate": None}
    page.driver.get(server.url)
    page.wait_for(".skips")
    page.driver.execute_script(
        "const real = fetch, list = {filters: [arguments[0]]};"
        "fetch = async (url, how) => url == 'v1/filters' ? Response.json(list) : real(url, how)",
        watched,
    )
    wait_until(lambda: page.all(".name") == [watched["name"]], "the next refresh", pause=0.05)
    assert "NaN" not in page.wait_for(".plot:has(path)", "outerHTML")[0]
    assert page.all(".about")[0].endswith("127.0.0.1:6379") and page.all(".target") == ["–"]
    assert page.all(".skips") == []
    assert all("/jobs/" in url for url in page.requested() if "/skips" in url)


def test_it_asks_for_a_token_and_works_with_a_read_only_one(start, page, tmp_path):
    for name in ("write", "read"):
        (tmp_path / name).write_text(f"{name}-secret")
    server = start("--token-file", tmp_path / "write", "--read-token-file", tmp_path / "read")
    server.get("/v1/history?name=jobs").refused(401)
    server.headers = {"Authorization": "Bearer write-secret"}
    server.filter("jobs", capacity=10, fp_rate=0.1).add("a", "a")
    page.driver.get(server.url)
    page.wait_for("#login")
    assert page.all("#refused") == []
    page.find("#token").send_keys("wrong\n")
    page.wait_for("#refused")
    page.find("#token").send_keys("read-secret\n")
    page.wait_for("bdi")
    page.driver.refresh()
    assert page.wait_for(".name") == ["jobs"]
    assert not any("secret" in url for url in [page.driver.current_url, *page.requested()])
    assert page.driver.execute_script("return localStorage.length + document.cookie.length") == 0
