"""Rows for the skip log."""

from dataclasses import replace

from . import forms
from .bench import Bench, milliseconds
from .datasets import BATCH
from .machine import drop_from_page_cache, seconds_taken
from .report import Figure, Result
from .servers import Bloomgauge
from .throughput import Data, Side, batch_load, race

# More than the three quarters of 1 GiB that skips without a context may take.
SKIPS_IN_A_FULL_LOG = 105e6


def cost(bench: Bench, data: Data) -> list[Result]:
    """Checks of which half are skips, against the same checks with nothing logged."""
    held = data(bench)
    logged = forms.as_lines(held, False, BATCH)
    unlogged = replace(logged, head=logged.head.replace("/check ", "/check?skip_log=off "))
    ours, peer = race(bench, False, Side(Bloomgauge, held, logged),
                      Side(Bloomgauge, held, unlogged))
    return [Result(ours, "`skip_log=off`", peer, least_ratio=0.95)]


def find_one_key(bench: Bench, data: Data) -> list[Result]:
    """The key was never skipped, so the search cannot stop early."""
    held = data(bench)
    with bench.fresh(Bloomgauge) as server:
        server.fill(held)
        load = batch_load(server, held)
        while server.counter("skip_log_skips") < bench.size(SKIPS_IN_A_FULL_LOG):
            load.run(bench.seconds)

        def search() -> Figure:
            target = f"{forms.path_of(held)}/skips?key=never-skipped"
            return milliseconds(seconds_taken(lambda: server.request("GET", target)))

        def search_cold() -> Figure:
            server.settle()
            for path in server.folder.glob("bloomgauge-data/skips/plain-*"):
                drop_from_page_cache(path)
            return search()

        at_once = search()
        [cold] = bench.medians(search_cold)
    return [Result(at_once, most=1000, detail="just after the load"),
            Result(cold, most=1000, detail="cold page cache")]
