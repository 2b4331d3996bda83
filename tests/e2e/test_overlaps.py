"""Every admin operation overlaps every other, under writes and kill -9, against a model.

Each round holds one operation up in its middle, where it has one, and runs a second beside it. The
model keeps when each write and each destructive operation began and ended. An acknowledged write
must be there unless a destructive operation ended after it began.
"""

import http.client
import itertools
import math
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import pytest
from harness import numbered, wait_until
from stalls import paused_export, paused_upload, reply_unless_cut
from wire import KIB

SEED = int(os.environ.get("BLOOMGAUGE_SEED", 1))
GROWING = {"capacity": 50, "fp_rate": 1e-9}
# A filter that grows cannot be rotated. This one has room for all the keys of a round.
ROTATING = {"capacity": 100_000, "fp_rate": 1e-9, "when_full": "rotate"}
COMMON = ["create", "reset", "patch", "import", "delete", "export", "compaction"]
OPERATIONS = {"filter": [*COMMON, "rotate", "merge"], "cache": [*COMMON, "rebuild"]}
DESTRUCTIVE = {"reset", "import", "delete", "rotate"}
CONNECTION_LOST = (OSError, http.client.HTTPException)


class Subject:
    """A filter or a cache, as a set of keys."""

    def __init__(self, server, kind, name):
        self.server, self.kind, self.path = server, kind, f"/v1/{kind}s/{name}"

    def write(self, keys):
        if self.kind == "filter":
            return self.server.post(f"{self.path}/add", {"keys": keys})
        entries = [{"key": key, "value": key} for key in keys]
        return self.server.post(f"{self.path}/put", {"entries": entries})

    def held(self, keys):
        action = "check" if self.kind == "filter" else "get"
        reply = self.server.post(f"{self.path}/{action}", {"keys": keys}).ok().json
        if self.kind == "filter":
            return {key for key, seen in zip(keys, reply["seen"]) if seen}
        return {key for key, found in zip(keys, reply["results"]) if found.get("value") == key}

    def lengthen_journal(self):
        if self.kind == "filter":
            self.server.post(f"{self.path}/add", numbered("churn", 0, 100) * 400).ok()
        else:
            self.server.put(f"{self.path}/keys/churn", b"v" * 64 * KIB).ok()

    def enlarge(self, settings):
        """Makes it larger than a socket's buffers, so that an export can be paused."""
        if self.kind == "filter":
            self.server.put(f"{self.path}?reset=true", settings | {"capacity": 1_200_000}).ok()
            self.server.post(f"{self.path}/add", numbered("bulk", 0, 20_000)).ok()
        else:
            for i in range(100):
                self.server.put(f"{self.path}/keys/bulk{i}", b"v" * 64 * KIB).ok()


class Model:
    def __init__(self):
        self.now = itertools.count().__next__
        self.writes = []  # (keys, began, ended), of those that were acknowledged
        self.destructions = []  # [began, ended]

    def promised(self, by=math.inf):
        """The keys that were acknowledged by then, and that nothing may have destroyed."""
        return [
            key
            for keys, began, ended in self.writes
            if ended < by and all(end < began or start == began for start, end in self.destructions)
            for key in keys
        ]

    def ruled_out(self):
        """The keys that were acknowledged before a reset, import or delete began."""
        latest = max((start for start, end in self.destructions if end != math.inf), default=-1)
        return [key for keys, _, ended in self.writes if ended < latest for key in keys]


class Round:
    """Two operations on one subject, with two writers beside them."""

    def __init__(self, server, disk, kind, names, seed):
        self.server, self.disk, self.kind, self.names = server, disk, kind, names
        self.settings = ROTATING if "rotate" in names else GROWING
        self.random = random.Random(seed)
        self.crashes = self.random.random() < 0.25
        self.subject, self.scratch = Subject(server, kind, "s"), Subject(server, kind, "scratch")
        self.model = Model()
        self.is_killed = self.is_over = False
        self.exports = []  # (bytes, began)

    def run(self):
        self.server.put(f"{self.subject.path}?reset=true", self.settings).ok()
        if self.names[0] == "export":
            self.subject.enlarge(self.settings)
        self.write("before", 0)
        first, second = (self.prepare(name, at) for at, name in enumerate(self.names))
        with ThreadPoolExecutor(4) as pool:
            writers = [pool.submit(self.unless_killed, self.keep_writing, w) for w in "ab"]
            try:
                with first(pool) as finish_first:
                    running = pool.submit(self.unless_killed, second)
                    # The second may have to wait for the first, so it is only given a chance.
                    wait([running], self.random.choice([0, 0.005, 0.05]))
                    if self.crashes and self.random.random() < 0.5:
                        self.kill()
                if self.crashes and not self.is_killed:
                    time.sleep(self.random.random() * 0.005)
                    self.kill()
                self.unless_killed(finish_first)
                self.unless_killed(self.write, "between", 0)
                running.result()
                self.unless_killed(self.write, "after", 0)
            finally:
                self.is_over = True
            for writer in writers:
                writer.result()
        if self.is_killed:
            self.server.start()
        self.verify()
        if self.random.random() < 0.25:
            self.server.restart(crash=True)
            self.verify()

    def kill(self):
        self.is_killed = True
        self.server.kill()

    def unless_killed(self, action, *arguments):
        try:
            action(*arguments)
        except CONNECTION_LOST:
            assert self.is_killed, self.server.log

    def succeeded(self, reply):
        assert reply.status < 300 or (reply.status == 404 and "delete" in self.names), reply.text
        return reply.status < 300

    def write(self, writer, batch):
        keys = [f"{writer}-{batch}-{i}" for i in range(1 + batch % 5)]
        began = self.model.now()
        if self.succeeded(self.subject.write(keys)):
            self.model.writes.append((keys, began, self.model.now()))

    def keep_writing(self, writer):
        for batch in itertools.takewhile(lambda _: not self.is_over, itertools.count()):
            self.write(writer, batch)
            time.sleep(0.001)

    def perform(self, name, send, keys=()):
        """Tells the model of an operation. `keys` are those that it brings."""
        began = self.model.now()
        span = [began, math.inf]
        if name in DESTRUCTIVE:
            self.model.destructions.append(span)
        if not self.succeeded(send()):
            if name in DESTRUCTIVE:
                self.model.destructions.remove(span)
            return
        span[1] = self.model.now()
        self.model.writes.append((keys, began, span[1]))

    def prepare(self, name, at):
        """The second is a function. The first is a context, inside which it is held up, and which
        yields a function that waits for its end."""
        if name == "export":
            return self.held_export if at == 0 else self.export
        if name == "compaction":
            return self.held_compaction
        keys, data = [], None
        if name in ("import", "merge"):
            keys = [f"uploaded{at}-{i}" for i in range(20)]
            self.server.put(f"{self.scratch.path}?reset=true", self.settings).ok()
            self.scratch.write(keys).ok()
            data = self.server.get(f"{self.scratch.path}/export").ok().body
        method, path, body = {
            "create": ("PUT", "?if_absent=true", self.settings),
            "reset": ("PUT", "?reset=true", self.settings),
            "patch": ("PATCH", "", {"capacity": self.random.randrange(100_000, 200_000)}),
            "rotate": ("POST", "/rotate", None),
            "rebuild": ("POST", "/rebuild", None),
            "import": ("PUT", "/import", data),
            "merge": ("POST", "/merge", data),
            "delete": ("DELETE", "", None),
        }[name]
        path = self.subject.path + path

        def whole():
            self.perform(name, lambda: self.server.request(method, path, body), keys)

        @contextmanager
        def held_in_upload(_pool):
            wire, rest = paused_upload(self.server, method, path, data)
            yield lambda: self.perform(name, lambda: self.finish_upload(wire, rest), keys)

        @contextmanager
        def held_on_disk(pool):
            is_stored_whole = name in ("reset", "import", "merge")
            file = f"s.{self.kind}"
            stall = ("sync", f"{file}.tmp") if is_stored_whole else ("write", file)
            with self.disk.stalled(*stall) as is_waiting:
                running = pool.submit(self.unless_killed, whole)
                wait_until(lambda: is_waiting() or running.done(), "a stall", pause=0.001)
                yield running.result

        if at == 1:
            return whole
        return held_in_upload if data and self.random.random() < 0.5 else held_on_disk

    @staticmethod
    def finish_upload(wire, rest):
        with wire:
            return wire.send(rest).reply()

    def export(self):
        began = self.model.now()
        self.finish_export(paused_export(self.server, self.subject.path), began)

    @contextmanager
    def held_export(self, _pool):
        began = self.model.now()
        wire = paused_export(self.server, self.subject.path)
        yield lambda: self.finish_export(wire, began)

    def finish_export(self, wire, began):
        with wire:
            reply = reply_unless_cut(wire)
        if reply is None:
            assert self.is_killed or {"reset", "import", "merge", "delete"} & {*self.names}
        elif self.succeeded(reply):
            self.exports.append((reply.body, began))

    @contextmanager
    def held_compaction(self, _pool):
        file = self.server.data / f"s.{self.kind}"
        with self.disk.stalled("sync", f"{file.name}.compacting.tmp") as is_waiting:
            wait_until(lambda: is_waiting() or self.subject.lengthen_journal(), "compaction", 120)
            draft = file.with_name(f"{file.name}.compacting.tmp")
            yield lambda: wait_until(lambda: self.is_killed or not draft.exists(), "compaction")

    def verify(self):
        promised = self.model.promised()
        if self.server.get(self.subject.path).status == 404:
            assert "delete" in self.names and not promised
        else:
            assert self.subject.held(promised + ["never written"]) == set(promised)
            if "rotate" not in self.names:  # It may keep the old keys.
                assert not self.subject.held(self.model.ruled_out() + ["never written"])
        for data, began in self.exports:
            self.server.put(f"{self.scratch.path}/import", data).ok()
            promised = self.model.promised(by=began)
            assert self.scratch.held(promised + ["never written"]) == set(promised)


@pytest.mark.parametrize(
    "kind, first", [(kind, name) for kind, names in OPERATIONS.items() for name in names]
)
def test_it_overlaps_any_other_and_no_acknowledged_write_is_lost(start, disk, long, kind, first):
    flags = ["--fsync", "always"] if random.Random(f"{SEED} {kind} {first}").random() < 0.3 else []
    server = start("--threads", 2, *flags, env=disk.env)
    # No request starts a compaction, so it is always the first.
    seconds = [name for name in OPERATIONS[kind] if name != "compaction"]
    for repeat, second in itertools.product(range(10 if long else 1), seconds):
        print(f"{first} and {second}, repeat {repeat}, with BLOOMGAUGE_SEED={SEED}")
        Round(server, disk, kind, (first, second), f"{SEED} {kind} {first} {second} {repeat}").run()
