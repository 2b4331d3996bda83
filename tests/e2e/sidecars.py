"""What the tests of shared filters and caches have in common."""

import signal
from contextlib import contextmanager

from harness import numbered, wait_until
from redis_servers import Proxy

# At this rate a test can take every answer for exact.
FILTER = {"capacity": 1000, "fp_rate": 1e-9, "shared": True}
CACHE = {"capacity": 1000, "shared": True}
# A store with these flags gives health nothing to warn of.
DURABLE = ("--appendonly", "yes", "--appendfsync", "no")
IMPATIENT = ("--redis-timeout", "500ms")


def sidecars(start, store, *flags, count=2):
    return [start("--store", store.url, *flags) for _ in range(count)]


def filters(servers, name="f", **settings):
    """One shared filter, through each of the sidecars."""
    return [server.filter(name, **FILTER | settings) for server in servers]


def caches(servers, name="c", **settings):
    return [server.cache(name, **CACHE | settings) for server in servers]


def answers(named, action, lines, **options):
    return [line == "1" for line in named.post(action, lines, **options).ok().text.split()]


def fill(named, prefix, count):
    named.post("add", numbered(prefix, 0, count)).ok()


def holds(named, prefix, count):
    return named.count_seen("check", numbered(prefix, 0, count)) == count


def values(cache, *keys):
    return [found.get("value") for found in cache.post("get", {"keys": keys}).ok().json["results"]]


def probe(named):
    """A read, of a filter or a cache."""
    return named.server.get(f"{named.path}/keys/probe")


def wait_for_service(*all_named):
    for named in all_named:
        wait_until(lambda: probe(named).status != 503, f"{named.name} to be served", 15, 0.02)


def wait_for_refusal(named, words):
    """Returns the 503 that has the words. Any answer before it must be a 503 too."""
    wait_until(lambda: words in probe(named).refused(503).json["detail"], words, 15, 0.05)
    return probe(named).refused(503, words)


def rollbacks(servers, outcome):
    return sum(server.metrics().get("store_rollbacks_total", outcome=outcome) for server in servers)


@contextmanager
def frozen(*servers):
    """Stops the processes of sidecars or stores for a while, as a long pause would."""
    for server in servers:
        server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for server in servers:
            server.process.send_signal(signal.SIGCONT)


class MeddlingProxy(Proxy):
    """Passes what the server sends through `meddle`, which a test may set."""

    def meddle(self, reply):
        return reply

    def pass_on(self, data, is_request):
        return data if is_request else self.meddle(data)
