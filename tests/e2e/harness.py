"""Runs the real binary on a real socket, and talks to it as a client would."""

import atexit
import glob
import http.client
import json
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("BLOOMGAUGE_TEST_BINARY", ROOT / "build" / "bloomgauge")).resolve()
WORDS = Path("/usr/share/dict/american-english-insane")


def skip_without(name):
    """Skips the test for lack of something that it needs, or fails it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def require_program(name):
    """The path of a test-only program. Without it the test is skipped, except in CI."""
    folders = [ROOT / ".tools" / folder for folder in ("bin", "usr/bin", "usr/sbin", "conda/bin")]
    path = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if path is None:
        skip_without(name)
    return path


def curl(*arguments, **options):
    command = [require_program("curl"), "-sS", "--noproxy", "*", "-m", "60", *arguments]
    return subprocess.run(command, capture_output=True, check=True, **options).stdout


def wait_until(condition, what, seconds=30, pause=0.01):
    """Returns the condition's first true value. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return value


def free_port():
    """It stays bound, so that the system gives it to no one else. A server can still listen."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    atexit.register(holder.close)
    return holder.getsockname()[1]


def run_cli(*arguments, **options):
    command = [BINARY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def numbered(prefix, start, count):
    """Keys as a body of lines."""
    return "".join(f"{prefix}{i}\n" for i in range(start, start + count)).encode()


def key_path(key):
    return quote(key, safe="")


class Response:
    def __init__(self, raw):
        self.status = raw.status
        self.headers = raw.headers
        self.body = raw.read()

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)

    def ok(self):
        assert self.status < 300, f"{self.status} {self.body[:500]}"
        return self

    def refused(self, status, *words):
        """Asserts a problem+json reply whose detail has all the words."""
        assert self.status == status, f"{self.status} {self.body[:500]}"
        assert self.headers["Content-Type"] == "application/problem+json"
        assert self.json["status"] == status
        for word in words:
            assert word in self.json["detail"], self.json["detail"]
        return self


class Metrics:
    def __init__(self, text):
        self.samples = [
            (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
            for name, labels, value in re.findall(r"^(\w+)(\{.*\})? (\S+)$", text, re.MULTILINE)
        ]

    def get(self, name, **labels):
        """The one sample of bloomgauge_NAME, or of a process_ name, with those labels, or None."""
        full_name = name if name.startswith("process_") else f"bloomgauge_{name}"
        found = [
            v for n, have, v in self.samples if n == full_name and labels.items() <= have.items()
        ]
        assert len(found) <= 1, f"{name} {labels} is ambiguous"
        return found[0] if found else None


class Server:
    """One bloomgauge, in a folder of its own. Each thread gets its own connection."""

    def __init__(self, folder, *flags, wrapper=(), env=None):
        self.folder = folder
        self.data = folder / "bloomgauge-data"
        self.flags = list(map(str, flags))
        self.wrapper = list(wrapper)
        self.env = env or {}
        self.headers = {}
        self.process = None
        folder.mkdir(parents=True, exist_ok=True)

    def start(self, wait_ready=True):
        self._local = threading.local()
        listen = [] if "--listen" in self.flags else ["--listen", "127.0.0.1:0"]
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, BINARY, *listen, *self.flags],
                cwd=self.folder,
                stderr=log,
                env=os.environ | self.env,
            )
        wait_until(
            lambda: self._has_logged("ready" if wait_ready else "listening"), "start-up", 120
        )
        self.addresses = [event["address"] for event in self.events("listening")]
        self.port = int(
            next(a for a in self.addresses if not a.startswith("unix:")).rsplit(":")[-1]
        )
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def _has_logged(self, event):
        assert self.process.poll() is None, self.log
        return self.events(event)

    @property
    def log(self):
        """With every line that the server has queued so far."""
        # Two looks, since the thread also sleeps for an instant when it meets the queue's lock.
        wait_until(lambda: self._log_is_idle() and self._log_is_idle(), "the log", pause=0.001)
        return (self.folder / "log").read_text()

    def _log_is_idle(self):
        """Whether the thread that writes the log sleeps. Only it blocks SIGUSR1."""
        for path in glob.glob(f"/proc/{self.process.pid}/task/*/status"):
            with suppress(OSError):  # The thread has ended.
                fields = dict(re.findall(r"^(\w+):\s*(\S*)", Path(path).read_text(), re.MULTILINE))
                is_logger = int(fields["SigBlk"], 16) >> (signal.SIGUSR1 - 1) & 1
                if is_logger and fields["State"] in "RD":
                    return False
        return True

    def limit_file_size(self, size):
        """As a full disk would."""
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def events(self, *names):
        lines = [line for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [event for event in map(json.loads, lines) if event["event"] in names]

    def stop(self):
        """Asserts a clean stop, which a sanitizer's report would spoil."""
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(timeout=60) == 0, self.log
        assert "Sanitizer" not in self.log, self.log

    def reload(self):
        """Sends SIGHUP, and returns the event that says what came of it."""
        def outcomes():
            assert self.process.poll() is None, self.log
            return self.events("reloaded", "reload_failed")

        before = len(outcomes())
        self.process.send_signal(signal.SIGHUP)
        return wait_until(lambda: outcomes()[before:], "the reload")[0]

    def kill(self):
        assert self.process.poll() is None, self.log
        self.process.kill()
        self.process.wait()

    def restart(self, crash=False):
        (self.kill if crash else self.stop)()
        return self.start()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def request(self, method, path, body=None, headers=None):
        """A dict or list is sent as JSON, and bytes or text as text/plain."""
        content_type = "text/plain"
        if isinstance(body, (dict, list)):
            body, content_type = json.dumps(body), "application/json"
        if isinstance(body, str):
            body = body.encode()
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection = self._local.connection
        all_headers = {"Content-Type": content_type} | self.headers | (headers or {})
        try:
            connection.request(method, path, body, {k: v for k, v in all_headers.items() if v})
            return Response(connection.getresponse())
        except (OSError, http.client.HTTPException):
            connection.close()
            raise

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def put(self, path, body=None, **options):
        return self.request("PUT", path, body, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def patch(self, path, body=None, **options):
        return self.request("PATCH", path, body, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)

    def metrics(self):
        return Metrics(self.get("/metrics").ok().text)

    def filter(self, name, **settings):
        """Creates it if settings are given."""
        return Named(self, "filters", name, settings)

    def cache(self, name, **settings):
        return Named(self, "caches", name, settings)


class Named:
    """One filter or cache of a server."""

    def __init__(self, server, collection, name, settings):
        self.server = server
        self.name = name
        self.path = f"/v1/{collection}/{name}"
        if settings:
            server.put(self.path, settings).ok()

    def status(self):
        return self.server.get(self.path).ok().json

    def metric(self, name, **labels):
        self.server.get(self.path)  # A scrape that finds it locked shows the last status read.
        return self.server.metrics().get(name, filter=self.name, **labels)

    def post(self, action, body=None, **options):
        return self.server.post(f"{self.path}/{action}", body, **options)

    def patch(self, **settings):
        return self.server.patch(self.path, settings)

    def add(self, *keys):
        return self.post("add", {"keys": keys}).ok().json["seen"]

    def check(self, *keys):
        return self.post("check", {"keys": keys}).ok().json["seen"]

    def count_seen(self, action, lines):
        return self.post(action, lines).ok().body.count(b"1")

    def commands(self, *lines):
        return (
            self.post("commands", "".join(f"{line}\n" for line in lines)).ok().text.split("\n")[:-1]
        )
