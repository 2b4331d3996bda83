"""kill -9 at random moments under concurrent load, against an exact model."""

import http.client
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import numbered, wait_until


class FilterLoad:
    """Adds batches of new keys, and with a kind that can, removes old ones."""

    def __init__(self, server, name, **settings):
        server.put(
            f"/v1/filters/{name}?reset=true", {"capacity": 3000, "fp_rate": 1e-12, **settings}
        ).ok()
        self.filter = server.filter(name)
        self.rotates = settings.get("when_full") == "rotate"
        self.removes = "kind" in settings
        self.held, self.removed, self.in_flight = [], [], None
        self.next = 0

    def step(self, dice):
        if self.removes and self.held and dice.random() < 0.45:
            self.in_flight = self.held.pop(dice.randrange(len(self.held)))
            self.filter.post("remove", self.in_flight).ok()
            self.removed.append(self.in_flight)
        else:
            count = dice.choice([1, 20, 1000])
            self.in_flight = numbered("key", self.next, count)
            self.next += count
            self.filter.post("add", self.in_flight).ok()
            self.held.append(self.in_flight)
        self.in_flight = None

    def verify(self):
        keys = b"".join(self.held).splitlines(keepends=True)
        if self.in_flight:
            seen = self.filter.count_seen("check", self.in_flight)
            assert seen in (
                0,
                self.in_flight.count(b"\n"),
            ), "a batch is applied whole or not at all"
            if seen:
                self.held.append(self.in_flight)
                keys += self.in_flight.splitlines(keepends=True)
            self.in_flight = None
        promised = keys[-3000:] if self.rotates else keys
        assert self.filter.count_seen("check", b"".join(promised)) == len(promised)
        assert self.filter.count_seen("check", b"".join(self.removed)) == 0


class CacheLoad:
    def __init__(self, server):
        server.put("/v1/caches/cache?reset=true", {"capacity": 100}).ok()
        self.cache = server.cache("cache")
        self.values, self.in_flight = {}, {}

    def step(self, dice):
        keys = [f"key{dice.randrange(20_000)}" for _ in range(dice.choice([1, 300]))]
        if dice.random() < 0.05:
            self.cache.post("rebuild").ok()
        elif dice.random() < 0.3:
            self.in_flight = dict.fromkeys(keys)
            self.cache.post("invalidate", {"keys": keys}).ok()
        else:
            self.in_flight = dict.fromkeys(keys, str(dice.random()) * 10)
            self.cache.post(
                "put", {"entries": [{"key": k, "value": v} for k, v in self.in_flight.items()]}
            ).ok()
        self.values |= self.in_flight
        self.in_flight = {}

    def verify(self):
        after = self.values | self.in_flight
        results = self.cache.post("get", {"keys": list(after)}).json["results"]
        found = {key: result.get("value") for key, result in zip(after, results)}
        assert found in (after, dict.fromkeys(self.in_flight) | self.values)
        self.values, self.in_flight = found, {}


def run_until_killed(load, seed):
    dice = random.Random(seed)
    try:
        while True:
            load.step(dice)
    except (OSError, http.client.HTTPException):
        pass


def test_no_acknowledged_write_is_lost(server, long):
    dice = random.Random(1)
    happened = Counter()
    for kill in range(200 if long else 10):
        if kill % 5 == 0:
            loads = [
                FilterLoad(server, "grow"),
                FilterLoad(server, "rotate", when_full="rotate"),
                FilterLoad(server, "cuckoo", kind="cuckoo"),
                FilterLoad(server, "counting", kind="counting"),
                CacheLoad(server),
            ]
        with ThreadPoolExecutor(len(loads)) as pool:
            runs = [pool.submit(run_until_killed, load, dice.random()) for load in loads]
            try:
                if kill % 2 == 0:
                    time.sleep(dice.uniform(0, 0.5))
                else:
                    wait_until(
                        lambda: list(server.data.glob("*.compacting.tmp")),
                        "a snapshot",
                        120,
                        pause=0,
                    )
            finally:
                server.kill()
        for run in runs:
            run.result()
        happened["killed_in_snapshot"] += any(server.data.glob("*.compacting.tmp"))
        happened.update(
            {
                event: len(server.events(event))
                for event in ("filter_grew", "filter_rotated", "cache_rebuilt")
            }
        )
        server.start()
        for load in loads:
            load.verify()
    print(dict(happened))
    assert all(happened[event] for event in ("filter_grew", "filter_rotated", "cache_rebuilt"))
    assert happened["killed_in_snapshot"] or not long
