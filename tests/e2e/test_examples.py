"""The programs in examples/, run with their real clients against the real binary."""

import itertools
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import BINARY, ROOT, require_program, wait_until

EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    monkeypatch.setenv("BLOOMGAUGE_SERVER", server.url)
    monkeypatch.setenv("PATH", f"{BINARY.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def serve():
    """Serves `respond(path, body)` on loopback. It gives the text of a 200, or None for a 500."""
    sites = []

    def start_site(respond):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                text = respond(self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)))
                self.send_response(500 if text is None else 200)
                self.send_header("Content-Type", "text/html")
                self.end_headers()
                self.wfile.write((text or "").encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        class Site(ThreadingHTTPServer):
            request_queue_size = 64

        sites.append(Site(("127.0.0.1", 0), Handler))
        threading.Thread(target=sites[-1].serve_forever, args=[0.01]).start()
        return f"http://127.0.0.1:{sites[-1].server_port}"

    yield start_site
    for site in sites:
        site.shutdown()
        site.server_close()


@pytest.fixture
def spawn():
    processes = []

    def start_process(*command, **variables):
        processes.append(subprocess.Popen(command, env=os.environ | variables, encoding="utf-8",
                                          stdout=subprocess.PIPE))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()


def finish(process):
    lines = process.communicate(timeout=100)[0].splitlines()
    return process.returncode, lines


@pytest.fixture(params=["pipeline.py", "pipeline.mjs"])
def pipeline(request, spawn):
    program = sys.executable if request.param.endswith(".py") else require_program("node")
    return lambda model, prompts, lease: spawn(
        program, EXAMPLES / request.param, "ann & bo", *prompts, MODEL_URL=model, LEASE=lease)


def test_a_pipeline_pays_once_for_each_prompt_and_once_for_each_crash(pipeline, serve):
    prompts = [f"¿what/is {i}?" for i in range(100)]
    fatal_calls = {3, 10, 20, 35, 50}
    numbers, paid, answers, workers = itertools.count(), [], {}, {}

    def model(path, body):
        number, prompt = next(numbers), json.loads(body)["prompt"]
        paid.append(prompt)
        if number in fatal_calls:
            wait_until(lambda: workers.get(path), "the worker's process").kill()
            return None
        answers[prompt] = f"answer № {number}"  # No two calls agree, as with a real model.
        return json.dumps({"answer": answers[prompt]})

    url = serve(model)

    def work(worker):
        """Every worker is asked every prompt, in pairs that keep step, and restarts if killed."""
        first = worker // 2 * 25
        asked = prompts[first:] + prompts[:first]
        for crashes in itertools.count():
            path = f"/{worker}/{crashes}"
            workers[path] = pipeline(url + path, asked, lease="3s")
            code, lines = finish(workers[path])
            if code != -signal.SIGKILL:
                assert code == 0
                return crashes, dict(zip(asked, lines))

    with ThreadPoolExecutor(8) as pool:
        crashes, served = zip(*pool.map(work, range(8)))
    assert sum(crashes) == 5
    assert len(paid) == 105
    assert len(answers) == 100
    assert served == (answers,) * 8


def test_a_failed_model_call_frees_its_prompt_at_once(pipeline, serve):
    replies = [None, '{"answer":"second try"}']
    url = serve(lambda *_: replies.pop(0))
    assert finish(pipeline(url, ["p"], lease="1h")) == (1, [])
    assert finish(pipeline(url, ["p", "p"], lease="1h")) == (0, ["second try"] * 2)


def test_a_worker_that_lost_its_claim_serves_the_newer_answer(pipeline, serve):
    def slow_model(*_):
        finish(pipeline(serve(lambda *_: '{"answer":"newer"}'), ["p"], lease="1h"))
        return '{"answer":"late"}'

    assert finish(pipeline(serve(slow_model), ["p"], lease="1s")) == (0, ["newer"])


SPIDER = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"
    custom_settings = {
        "DUPEFILTER_CLASS": "scrapy_dupefilter.ClaimingDupeFilter",
        "SPIDER_MIDDLEWARES": {"scrapy_dupefilter.MarkCrawled": 10},
        "REQUEST_FINGERPRINTER_IMPLEMENTATION": "2.7",
        "TELNETCONSOLE_ENABLED": False,
        "LOG_LEVEL": "WARNING",
    }

    def start_requests(self):
        yield scrapy.Request(self.site, dont_filter=True)

    def parse(self, response):
        print(response.url.removeprefix(self.site), flush=True)
        yield from response.follow_all(css="a")
"""
# Each list is reached only through the one before it, and links back to the first.
LINKS = {"/": ["/list/0"]} | {
    f"/list/{i}": [f"/list/{(i + 1) % 4}", "/list/0", *(f"/item/{i}{j}" for j in range(10))]
    for i in range(4)}
PAGES = {page for links in LINKS.values() for page in links}


def page_at(path, _=None):
    return "<html>" + "".join(f'<a href="{link}">link</a>' for link in LINKS.get(path, []))


@pytest.fixture
def crawl(spawn, tmp_path):
    (tmp_path / "shop.py").write_text(SPIDER)
    return lambda site, window="7d": spawn(
        sys.executable, "-m", "scrapy", "runspider", tmp_path / "shop.py", "-a", f"site={site}",
        "-s", f"RECRAWL_AFTER={window}")


def parsed(crawler, code=0):
    """How often it parsed each page but the first, which Scrapy never filters."""
    ended_with, pages = finish(crawler)
    assert ended_with == code
    return Counter(page for page in pages if page not in ("", "/"))


def test_a_crawler_that_crashes_loses_no_page(server, crawl, serve):
    def site(path, _):
        if path == "/list/2" and first.returncode is None:
            wait_until(lambda: server.filter("shop").status()["n"] == 20, "two lists' items")
            first.kill()
        return page_at(path)

    url = serve(site)
    first = crawl(url)
    before = parsed(first, -signal.SIGKILL)
    items_done = {page for page in before if page.startswith("/item/")}
    assert len(items_done) == 20
    assert parsed(crawl(url)) == Counter(PAGES - items_done)
    assert not parsed(crawl(url))


def test_a_page_that_answered_with_an_error_is_not_taken_for_crawled(server, crawl, serve):
    down = {"/list/0"}
    url = serve(lambda path, _: None if path in down else page_at(path))
    assert not parsed(crawl(url))
    down.clear()
    assert parsed(crawl(url)) == Counter(PAGES)


def test_a_crawler_comes_back_once_the_window_has_passed(server, crawl, serve):
    url = serve(page_at)
    assert parsed(crawl(url, "1s")) == Counter(PAGES)
    wait_until(lambda: server.filter("shop").status()["n"] == 0, "the window to pass")
    assert parsed(crawl(url, "1s")) == Counter(PAGES)


def test_a_crawler_goes_on_without_the_server(server, crawl, serve):
    def site(path, _):
        if path == "/list/2":
            server.kill()
        return page_at(path)

    assert parsed(crawl(serve(site))) == Counter(PAGES)


@pytest.fixture
def users(tmp_path):
    """A table that had 100 rows before it had a filter."""
    table = runpy.run_path(str(EXAMPLES / "sqlite_filter.py"))["Users"](str(tmp_path / "users.db"))
    with table.db:
        table.db.execute("CREATE TABLE users (name TEXT PRIMARY KEY, email TEXT)")
        table.db.executemany("INSERT INTO users VALUES (?, ?)",
                             [(f"old {i}", f"{i}@old") for i in range(100)])
    table.rebuild()
    return table


def look_up(users, *names):
    """The emails, and the number of queries that they took."""
    queries = []
    users.db.set_trace_callback(queries.append)
    return [users.email_of(name) for name in names], len(queries)


def test_a_filter_saves_the_queries_for_absent_rows(server, users):
    users.insert("zoë\n../x", "z@new")
    assert look_up(users, "old 7", "zoë\n../x", "nobody") == (["7@old", "z@new", None], 2)
    deleted = [f"old {i}" for i in range(50)]
    for name in deleted:
        users.delete(name)
    assert look_up(users, *deleted) == ([None] * 50, 50)
    users.rebuild()
    assert look_up(users, *deleted) == ([None] * 50, 0)
    assert look_up(users, "old 70", "zoë\n../x") == (["70@old", "z@new"], 2)
    server.kill()
    assert look_up(users, "old 70", "nobody") == (["70@old", None], 2)


def test_a_rebuild_from_the_wrong_database_changes_nothing(users, spawn, tmp_path):
    rebuild = spawn(sys.executable, EXAMPLES / "sqlite_filter.py", tmp_path / "typo.db", "rebuild")
    assert finish(rebuild)[0] == 1
    assert look_up(users, "old 7") == (["7@old"], 1)


def test_a_row_that_is_committed_just_after_a_rebuild_is_found(users):
    rebuilds = []
    users.db.set_trace_callback(
        lambda statement: statement == "COMMIT" and rebuilds.append(users.rebuild()))
    users.insert("new", "n@new")
    assert len(rebuilds) == 1
    assert look_up(users, "new") == (["n@new"], 1)
