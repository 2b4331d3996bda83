"""A light, steady load on a shared filter and a shared cache, which records every answer."""

import contextlib
import http.client
import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from chaos_model import CACHE, FILTER, Call
from harness import wait_until

CACHE_KEYS = [f"page{i}" for i in range(24)]
PADDING = "." * 1000
KEYS_A_SECOND = 500
REST = 0.03


class Load:
    """Each sidecar has one client of the filter and one of the cache. Use it in a `with`."""

    def __init__(self, sidecars, history, seed):
        self.sidecars, self.history, self.seed = sidecars, history, seed
        self.failures = []
        self._avoided = []
        self._serials = itertools.count()
        self._writes = Counter()
        self._began = time.monotonic()
        self._is_stopping = self._gives_up = False

    def __enter__(self):
        clients = list(itertools.product([self._use_filter, self._use_cache],
                                         range(len(self.sidecars))))
        self._pool = ThreadPoolExecutor(len(clients))
        self._clients = [self._pool.submit(self._repeat, *client) for client in clients]
        return self

    def __exit__(self, failure, *_):
        self._is_stopping = True
        self._gives_up = failure is not None
        self._pool.shutdown(wait=failure is None)
        if failure is None:
            self._raise_failures()

    @contextlib.contextmanager
    def avoiding(self, *sidecars):
        """Retries go to the others meanwhile, so that not every client gets stuck on these."""
        self._avoided.extend(sidecars)
        yield
        for sidecar in sidecars:
            self._avoided.remove(sidecar)

    def wait_for_writes(self):
        """Returns once a few more writes to both the filter and the cache are acknowledged."""
        before = self._writes.copy()

        def have_come():
            self._raise_failures()
            return all(self._writes[name] >= before[name] + 5 for name in (FILTER, CACHE))
        wait_until(have_come, "writes")

    def write_through(self, sidecar):
        """Writes to both from this thread, since every client may be stuck on a paused sidecar."""
        dice = random.Random(f"{self.seed} {next(self._serials)}")
        for _ in range(12):
            self._use_filter(self.sidecars.index(sidecar), dice)
            self._use_cache(self.sidecars.index(sidecar), dice)

    def _raise_failures(self):
        for client in self._clients:
            if client.done():
                client.result()

    def _repeat(self, step, home):
        dice = random.Random(f"{self.seed} {step.__name__} {home}")
        while not self._is_stopping:
            step(home, dice)
            time.sleep(dice.uniform(0, 2 * REST))

    def _post(self, sidecar, path, body, headers=None):
        """The reply, or None after a 503 or a broken connection."""
        try:
            reply = self.sidecars[sidecar].post(path, body, headers=headers)
        except (OSError, http.client.HTTPException):
            self.failures.append("broken connections")
            return None
        if reply.status == 503:
            self.failures.append("503s")
            return None
        return reply.ok().json

    def _any_sidecar(self, dice):
        present = [i for i, each in enumerate(self.sidecars) if each not in self._avoided]
        return dice.choice(present or [0])

    def _use_filter(self, home, dice):
        """All clients race for the newest keys, and also go back to recent and to old ones."""
        newest = 300 + int((time.monotonic() - self._began) * KEYS_A_SECOND)
        keys = list({key for reach in (100, 100, 10 * KEYS_A_SECOND, newest)
                     for key in dice.sample(range(max(0, newest - reach), newest), 40)})
        if dice.random() < 0.3:
            self.check(home, keys)
            return
        ticket = {"Idempotency-Key": str(next(self._serials))}
        first = self._add(home, keys, ticket, dice)
        self.history.filter_calls.append(first)
        self._writes[FILTER] += 1
        if dice.random() < 0.2:
            repeat = self._add(self._any_sidecar(dice), keys, ticket, dice)
            self.history.repeats.append((first, repeat))

    def _add(self, sidecar, keys, ticket, dice):
        began = time.monotonic()
        while not (reply := self._post(sidecar, f"/v1/filters/{FILTER}/add", {"keys": keys},
                                       ticket)):
            assert not self._gives_up and time.monotonic() < began + 120, "an add never got through"
            time.sleep(0.1)
            sidecar = self._any_sidecar(dice)
        return Call("add", keys, began, time.monotonic(), sidecar, reply["seen"])

    def check(self, sidecar, keys):
        began = time.monotonic()
        if reply := self._post(sidecar, f"/v1/filters/{FILTER}/check", {"keys": keys}):
            self.history.filter_calls.append(
                Call("check", keys, began, time.monotonic(), sidecar, reply["seen"]))
            return reply["seen"]

    def _use_cache(self, home, dice):
        action = dice.choices(["get", "put", "invalidate"], [4, 4, 1])[0]
        if action == "get":
            self.get(home, dice.sample(CACHE_KEYS, 8))
            return
        call = Call(action, dice.sample(CACHE_KEYS, 2), time.monotonic(), sidecar=home)
        body = {"keys": call.keys}
        if action == "put":
            call.answer = next(self._serials)
            body = {"entries": [{"key": key, "value": f"{call.answer}{PADDING}"}
                                for key in call.keys]}
        self.history.cache_calls.append(call)
        if self._post(home, f"/v1/caches/{CACHE}/{action}", body):
            call.ended = time.monotonic()
            self._writes[CACHE] += 1
        else:
            time.sleep(0.1)

    def get(self, sidecar, keys):
        began = time.monotonic()
        if reply := self._post(sidecar, f"/v1/caches/{CACHE}/get", {"keys": keys}):
            versions = [int(result["value"].removesuffix(PADDING)) if "value" in result else None
                        for result in reply["results"]]
            self.history.cache_calls.append(
                Call("get", keys, began, time.monotonic(), sidecar, versions))
            return versions
