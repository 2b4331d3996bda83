"""Three sidecars under load go through seeded faults, and an exact model checks every answer.

BLOOMGAUGE_CHAOS_FAULTS sets the number of faults, which --long makes 50, and BLOOMGAUGE_CHAOS_SEED
draws others. The seed fixes the faults and their victims, but not the timing. Add -s for figures.
"""

import os
import random
import time
from collections import Counter

import pytest

from chaos_faults import ClusterStore, Faults, SentinelStore, log_key
from chaos_load import CACHE_KEYS, Load
from chaos_model import CACHE, FILTER, Call, Episode, History
from harness import free_port, wait_until

SEED = os.environ.get("BLOOMGAUGE_CHAOS_SEED", "1")
PATHS = {FILTER: f"/v1/filters/{FILTER}", CACHE: f"/v1/caches/{CACHE}"}

# Nothing is lost in these, so the log grows until it needs a checkpoint.
MILD = ["kill_sidecar", "restart_sidecar", "pause_sidecar", "pause_master"]
SEVERE = ["pause_sidecar_for_long", "pause_master_for_long", "pause_master_and_a_sidecar",
          "kill_master", "demote_live_master", "lose_writes", "lose_writes_and_kill_a_sidecar",
          "lose_writes_and_pause_their_holder", "lose_writes_and_kill_their_holder",
          "lose_writes_and_restart_their_holder"]


def draw(mild, count, dice):
    """The mild faults come first, and one that loses writes. Then come whole shuffled decks."""
    plan = dice.sample(mild, min(len(mild), count - 1)) + ["lose_writes"]
    while len(plan) < count:
        plan += dice.sample(mild + SEVERE, len(mild + SEVERE))
    return plan[:count]


def find_checkpoints(store):
    """The name and id of each Checkpoint entry in the logs. docs/format.md gives their bytes."""
    return {(name, entry_id) for name in PATHS
            for entry_id, (_, entry) in store.pair_of(name)[0]("XRANGE", log_key(name), "-", "+")
            if entry.encode(errors="surrogateescape")[16] == 3}


def wait_for_recovery(store, sidecars, load):
    """Accepts a loss that no sidecar can make good, as an operator would."""
    def is_serving(sidecar, path):
        assert sidecar.process.poll() is None, f"it ended with {sidecar.process.returncode}"
        reply = sidecar.post(f"{path}/{'check' if FILTER in path else 'get'}", {"keys": ["none"]})
        if reply.status == 503 and "go on without them" in reply.json["detail"]:
            sidecar.patch(path, {"shared": True})
        return reply.status == 200

    wait_until(store.is_whole, "the store to be whole", 60, pause=0.05)
    wait_until(lambda: all(is_serving(sidecar, path) for sidecar in sidecars
                           for path in PATHS.values()), "every sidecar to serve", 60, pause=0.1)
    load.wait_for_writes()
    wait_until(store.is_whole, "the replicas to catch up", 60, pause=0.05)


@pytest.mark.heavy
@pytest.mark.parametrize("topology", [SentinelStore, ClusterStore], ids=["sentinel", "cluster"])
def test_no_answer_is_wrong_unless_a_loss_is_reported(start, start_redis, long, topology):
    count = int(os.environ.get("BLOOMGAUGE_CHAOS_FAULTS", 50 if long else 6))
    dice = random.Random(SEED)
    store = topology(start_redis, "--appendonly", "yes")
    sidecars = [start("--store", store.servers.url, "--listen", f"127.0.0.1:{free_port()}")
                for _ in range(3)]
    for sidecar in sidecars:
        # At this rate a run meets no false positive. The filter soon outgrows both its first table
        # and the number of keys that its shadow holds exactly.
        sidecar.filter(FILTER, capacity=500, fp_rate=1e-12, shared=True)
        sidecar.cache(CACHE, capacity=100, shared=True)

    history = History([Episode("none", time.monotonic())])
    checkpoints = set()
    with Load(sidecars, history, SEED) as load:
        faults = Faults(store, sidecars, load, dice)
        wait_for_recovery(store, sidecars, load)
        for fault in draw(MILD + ["move_slots"] * (topology is ClusterStore), count, dice):
            if fault in SEVERE:
                wait_until(lambda: checkpoints.update(find_checkpoints(store)) or {
                    name for name, _ in checkpoints} == set(PATHS), "checkpoints", 60, pause=0.3)
            faults.episode = Episode(fault, time.monotonic())
            history.episodes[-1].ended = faults.episode.began
            history.episodes.append(faults.episode)
            print(len(history.episodes) - 1, fault, time.strftime("%X"), flush=True)
            getattr(faults, fault)()
            wait_for_recovery(store, sidecars, load)
            checkpoints |= find_checkpoints(store)
    history.episodes[-1].ended = time.monotonic()

    # No report excuses what is read from here on.
    history.episodes.append(Episode("none", time.monotonic()))
    keys = list(range(max(max(call.keys) for call in history.filter_calls) + 1000))
    endings = [(load.check(i, keys), load.get(i, CACHE_KEYS)) for i in range(len(sidecars))]
    reports = faults.reports()
    for episode in history.episodes[:-1]:
        episode.reports = [(name, outcome) for at, name, outcome in reports
                           if episode.began <= at < episode.ended]
    wrong, figures = history.check_filter()
    wrong += history.check_cache()
    faulty = history.episodes[1:-1]
    print({"faults": Counter(episode.fault for episode in faulty), **figures,
           "requests": len(history.filter_calls) + len(history.cache_calls),
           "rollbacks": Counter(outcome for _, _, outcome in reports),
           "faults with a loss reported": Counter(
               each.fault for each in faulty if any(map(each.reports_loss, PATHS))),
           "checkpoints": len(checkpoints), **Counter(load.failures)})

    assert not wrong, "\n".join(wrong[:30])
    assert None not in endings[0] and endings[0] == endings[1] == endings[2]
    assert all(sidecar.filter(FILTER).status()["generations"] > 1 for sidecar in sidecars)
    assert any((name, "restored") in episode.reports and not episode.reports_loss(name)
               for episode in faulty for name in PATHS), "no rollback was put right unaided"
    assert not [episode for episode in faulty if not episode.stopped
                and any(outcome == "lost" for _, outcome in episode.reports)]


@pytest.mark.parametrize("reported, stopped, later, is_wrong", [
    (None, {}, 5, True), (0, {}, 5, False), (1, {}, 15, True), (0, {}, 15, True),
    (0, {0: 3}, 15, False), (0, {1: 3}, 15, True)])
def test_the_model_excuses_only_a_loss_that_was_reported_at_the_time(
        reported, stopped, later, is_wrong):
    episodes = [Episode("first", 0, 10, stopped), Episode("second", 10, 20)]
    if reported is not None:
        episodes[reported].reports = [(FILTER, "unconfirmed")]
    for action in ("add", "check"):
        history = History(episodes, [Call("add", [7], 1, 2, 0, [False]),
                                     Call(action, [7], later, later + 1, 1, [False])])
        assert bool(history.check_filter()[0]) == is_wrong


@pytest.mark.parametrize("action", ["put", "invalidate"])
def test_the_model_never_excuses_an_old_value(action):
    history = History([Episode("only", 0, reports=[(CACHE, "lost")])], cache_calls=[
        Call("put", ["a"], 1, 2, 0, 1), Call(action, ["a"], 3, 4, 0, 2),
        Call("get", ["a"], 5, 6, 1, [1])])
    assert "an old value" in history.check_cache()[0]
