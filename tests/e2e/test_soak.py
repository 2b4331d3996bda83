"""A mixed load against an exact model, during which nothing may pile up. --long is 15 minutes."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from test_crash import CacheLoad, FilterLoad
from wire import MIB, ask, head, process_status


class SteadyFilterLoad(FilterLoad):
    """Keeps the filter, and the model of it, at a steady size."""

    def verify(self):
        super().verify()
        self.removed = []
        while sum(batch.count(b"\n") for batch in self.held[1:]) > 3000:
            oldest = self.held.pop(0)
            if self.removes:
                self.filter.post("remove", oldest).ok()
                self.removed.append(oldest)


def run_round(load, seed):
    dice = random.Random(seed)
    for _ in range(20):
        load.step(dice)
    load.verify()


def footprint(server):
    disk = 0
    for path in server.data.rglob("*"):
        with suppress(FileNotFoundError):
            disk += path.stat().st_size
    return {
        "memory": process_status(server, "VmRSS"),
        "descriptors": len(os.listdir(f"/proc/{server.process.pid}/fd")),
        "disk": disk,
    }


def test_soak(start, long):
    server = start("--skip-log-size", "4MiB")
    loads = [
        SteadyFilterLoad(server, "rotate", when_full="rotate"),
        SteadyFilterLoad(server, "exact", kind="exact"),
        SteadyFilterLoad(server, "cuckoo", kind="cuckoo"),
        SteadyFilterLoad(server, "counting", kind="counting"),
        CacheLoad(server),
    ]
    dice = random.Random(1)
    samples = []
    end = time.monotonic() + (15 * 60 if long else 0)
    with ThreadPoolExecutor(len(loads)) as pool:
        while len(samples) < 12 or time.monotonic() < end:
            rounds = [pool.submit(run_round, load, dice.random()) for load in loads]
            ask(server, head("GET", "/metrics")).ok()
            server.put("/v1/caches/copy/import", server.get("/v1/caches/cache/export").body).ok()
            for each in rounds:
                each.result()
            samples.append(footprint(server))
            time.sleep(0.5 if long else 0)

    metrics = server.metrics()
    happened = {
        "rotations": metrics.get("rotations_total", filter="rotate"),
        "rebuilds": metrics.get("rebuilds_total", filter="cache"),
        "snapshots": metrics.get("snapshots_total"),
    }
    print(f"{len(samples)} rounds, {happened}, {metrics.get('process_cpu_seconds_total')} CPU s")
    assert all(happened.values()) or not long
    third = len(samples) // 3
    for name, slack in {"memory": 8 * MIB, "descriptors": 8, "disk": 8 * MIB}.items():
        peaks = [max(s[name] for s in samples[i * third : (i + 1) * third]) for i in range(3)]
        print(f"{name} in each third: {peaks}")
        if long or name != "memory":  # In a short run the allocator is still warming up.
            assert peaks[2] <= peaks[1] + slack, name
    server.restart()
    for load in loads:
        load.verify()
