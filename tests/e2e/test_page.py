"""The status page, in headless Chromium."""

import json
import os
import re

import pytest
from harness import numbered, require_program, wait_until
from monitoring import spilled
from redis_servers import OFTEN, Kvrocks
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from test_remedies import run, used_cache

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1100,1400"""
DATE = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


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

    def wait_until_is(self, selector, texts):
        wait_until(lambda: self.all(selector) == texts, f"{selector} to be {texts}", pause=0.05)

    def facts(self):
        return dict(zip(self.wait_for(".facts dt"), self.all(".facts dd")))

    def emulate(self, width, scheme, height=1400):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def style(self, selector, name):
        return self.find(selector).value_of_css_property(name)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = require_program("chromium")
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = Service(require_program("chromedriver"))
    with webdriver.Chrome(service=service, options=options) as driver:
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
    wait_until(lambda: re.fullmatch(rf"Figures from {DATE} \S+, [3-9] s ago", page.all("#age")[0]),
               "the figures to age", pause=0.1)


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
    remedies = over.status()["remedies"]
    assert page.all(".card:first-child pre") == [remedy["command"] for remedy in remedies]
    assert page.all(".card:first-child .remedies b") == [
        "Forgets only keys that keys.txt lacks.", "Forgets nothing.", "Forgets every key."]
    assert re.search("estimated.*bits.*measured.*lookups", page.all("#legend")[0])
    assert page.all(".estimated")[0] == f"{estimated * 100:.3g}%"
    bars = [page.style(f".card:nth-child({n}) .level", "background-color") for n in (1, 2, 3, 4)]
    assert len(set(bars)) == 3 and bars[2] == bars[3]

    assert page.wait_for(".card:first-child bdi")[0] == f"{markup} · <b>why"
    assert page.all("img, bdi *") == []
    lines = page.wait_for(".card:first-child :is(.target_fp_rate, .estimated_fp_rate)", "outerHTML")
    target_y, estimated_y = (float(re.findall(r"L[\d.]+ ([\d.]+)", line)[-1]) for line in lines)
    assert estimated_y < target_y

    wait_until(lambda: any("a-cache/skips" in url for url in page.requested()), "its skips")
    assert all(url.startswith(server.url) for url in page.requested())
    searches = [url for url in page.requested() if "/skips?" in url]
    assert {url.split("/")[-2] for url in searches} == {"z-over", "y-near", "a-cache"}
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
    counts = ("bloom_misses", "misses", "bloom_fp")
    page.driver.get(server.url)
    assert page.wait_for(".guard dd") == ["7", *[f"{status[name]:,}" for name in counts]]
    assert page.all(".guard_fp_rate") == [f"{status['guard_fp_rate'] * 100:.3g}%"]
    assert page.all(".disk_bytes") == [f"{status['disk_bytes'] / 1024:.3g} KiB"]
    assert re.fullmatch(r"40,000 keys · room for [\d,]+ more", page.all(".fullness")[0])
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
    assert len({url for url in page.requested() if "/skips?" in url}) <= 3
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


def test_a_watched_server_is_named_while_it_is_down(start, start_redis, page):
    kvrocks = start_redis(kind=Kvrocks)
    kvrocks("BF.ADD", "<i>a/b?c", 1)
    page.driver.get(start("--watch", kvrocks.url, *OFTEN).url)
    page.wait_until_is(".name", ["<i>a/b?c"])
    assert "NaN" not in page.wait_for(".plot:has(path)", "outerHTML")[0]
    assert page.all(".about")[0].endswith(kvrocks.source) and page.all(".estimated") == ["–"]
    assert re.fullmatch(r"\d+ s ago", page.facts()["last read"])
    assert page.all(".skips") == [] and not any("/skips?" in url for url in page.requested())

    kvrocks.kill()
    page.wait_until_is("#sources h2", [f"{kvrocks.source} is down"])
    assert page.all("#verdict") == [f"{kvrocks.source} is down"] and page.all("#empty") == []
    assert page.all("#sources small")[0].startswith("It last answered")
    (command,) = page.all("#sources pre")
    kvrocks.start()
    assert run(command) == "PONG\n"
    page.wait_until_is("#verdict", ["All is well: 1 ok"])
    assert page.all("#sources h2") == []


def test_a_refused_reload_is_shown_until_one_succeeds(start, page, tmp_path):
    config = tmp_path / "config.json"
    config.write_text('{"filters": {"f": {}}}')
    server = start("--config", config)
    config.write_text("{")
    server.reload()
    page.driver.get(server.url)
    page.wait_until_is("#verdict", ["This server needs attention, 1 ok"])
    assert "send SIGHUP again" in page.all("#sources .advice")[0]
    config.write_text("{}")
    server.reload()
    page.wait_until_is("#verdict", ["All is well: 1 ok"])


def test_a_reported_filter_shows_its_age_and_its_application(server, page):
    server.put("/v1/observed/orders?source=shop",
               {"capacity": 1000, "fp_rate": 0.01, "estimated_fp_rate": 0.5}).ok()
    page.driver.get(server.url)
    assert page.wait_for(".remedies p")[0].startswith("In shop, create orders anew")
    assert re.fullmatch(r"\d+ s ago", page.facts()["last report"])
    assert page.all(".skips, .command") == []


def test_a_stale_cache_shows_exact_counts_and_is_cured_by_the_copied_command(server, page):
    cache = used_cache(server, 9000, 4000, when_full="reject")
    cache.post("get", numbered("key", 3766, 2468)).ok()
    cache.post("claim?lease=1h", {"keys": ["a", "b"]}).ok()
    status = cache.status()
    page.driver.get(server.url)
    assert page.facts().items() >= {
        "entries": "5,000", "stale keys": f"{status['stale_keys']:,}", "hits": "1,234",
        "misses": f"{status['misses']:,}", "claims": "2"}.items()
    assert "rebuild it" in page.all(".advice")[0]
    page.driver.execute_cdp_cmd("Browser.grantPermissions", {
        "origin": server.url, "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]})
    page.find(".copy").click()
    page.wait_until_is(".copy", ["Copied", "Copy"])
    run(page.driver.execute_script("return navigator.clipboard.readText()"))
    page.wait_until_is("#verdict", ["All is well: 1 ok"])
    assert page.facts()["stale keys"] == "0"
    assert page.driver.switch_to.active_element.tag_name == "summary"


def test_skips_are_searched_by_key_and_context_and_fit_a_phone(server, page):
    jobs = server.filter("jobs", capacity=1000, fp_rate=0.001)
    long_key = "https://example.test/" + "a+b&c" * 40
    jobs.add("job-42", "job-42")
    jobs.post("add?context=user+ada", {"keys": [long_key, long_key]}).ok()
    jobs.post("add?context=user+bob", numbered("k", 0, 25) * 2).ok()
    page.emulate(340, "light")
    page.driver.get(server.url)
    assert len(page.wait_for("bdi")) == 6

    def search(**terms):
        for name in ("key", "context"):
            page.find(f"[name={name}]").clear()
            page.find(f"[name={name}]").send_keys(terms.get(name, ""))
        page.find(".skips form button").click()

    search(key="job-42")
    page.wait_until_is("bdi", ["job-42"])
    assert re.fullmatch(DATE, page.all("time")[0])
    search(key="job-43")
    (note,) = page.wait_for(".note:not(:empty)")
    assert re.fullmatch(f"None found in a log that goes back to {DATE}.", note)
    search(context="bob")
    page.wait_for(".older")
    page.find(".older").click()
    wait_until(lambda: len(set(page.all("bdi"))) == 25 and not page.all(".older"), "the rest")
    search(key=long_key, context="ada")
    page.wait_until_is("bdi", [f"{long_key} · user ada"])
    assert page.all("bdi", "scrollWidth") == page.all("bdi", "clientWidth")
    assert page.all("html", "scrollWidth")[0] <= 340


def test_the_reader_keeps_their_place_as_filters_fall_sick_and_are_cured(server, page):
    filters = {name: fixed_filter(server, name, 10) for name in "abcdefghijklmnop"}
    page.emulate(1100, "light", height=500)
    page.driver.get(server.url)
    page.wait_for(".name")
    card = page.find(".card:nth-child(8)")
    card.find_element("css selector", "summary").click()
    page.wait_for(".card:nth-child(8) .note:not(:empty)")
    page.driver.execute_script(
        "const [card] = arguments; card.scrollIntoView({block: 'center'});"
        "card.querySelector('input').focus();"
        "card.querySelector('summary').focus();"
        "getSelection().selectAllChildren(card.querySelector('.fullness'))", card)

    def place():
        return page.driver.execute_script(
            "return [arguments[0].getBoundingClientRect().top,"
            " document.activeElement, String(getSelection())]", card)

    before = place()
    before[0] = pytest.approx(before[0], abs=2)  # Scrolling is in whole pixels.
    assert before[2] == "1% · 10 of 1,000 keys"
    filters["p"].count_seen("add", numbered("more", 0, 3000))
    filters["h"].count_seen("add", numbered("more", 0, 5))
    page.wait_until_is(".card[open]:first-child .name", ["p"])
    assert place() == before
    filters["h"].count_seen("add", numbered("more", 0, 850))
    page.wait_until_is(".card:nth-child(2) .name", ["h"])
    assert place() == before
    filters["h"].patch(when_full="grow").ok()
    filters["o"].count_seen("add", numbered("more", 0, 850))
    page.wait_until_is(".card[open]:nth-child(-n+3) .name", ["p", "o", "h"])
    assert place() == before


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
