"""What clients were told during a run of faults, and an exact check of it.

A run is cut into episodes, each with one fault and the recovery from it. A report of loss excuses
only the writes of its own episode, and only for the filter or cache that it names.
"""

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass, field

FILTER, CACHE = "seen", "values"


@dataclass
class Episode:
    fault: str
    began: float
    ended: float = math.inf
    stopped: dict = field(default_factory=dict)  # When each sidecar that it ended was gone.
    reports: list = field(default_factory=list)  # The name and outcome of each rollback.

    def reports_loss(self, name):
        return (name, "unconfirmed") in self.reports or (name, "lost") in self.reports


@dataclass
class Call:
    """One request with its retries. If it was never answered, it may take effect at any time."""

    action: str
    keys: list
    began: float
    ended: float = math.inf
    sidecar: int = None
    answer: object = None  # For a put, the version that it wrote.


@dataclass
class History:
    episodes: list = field(default_factory=list)
    filter_calls: list = field(default_factory=list)
    cache_calls: list = field(default_factory=list)
    repeats: list = field(default_factory=list)  # Pairs of adds with one Idempotency-Key.

    def _reported(self, name, began, ended):
        return [episode for episode in self.episodes
                if episode.began <= ended and began <= episode.ended and episode.reports_loss(name)]

    def _may_be_missed(self, held, later):
        """Whether `later` may lack a key that a sidecar held when it answered `held`. After the
        episode is over, it may only if that sidecar did not live through it."""
        return any(later.began <= episode.ended
                   or held.began <= episode.stopped.get(held.sidecar, -math.inf)
                   for episode in self._reported(FILTER, held.began, held.ended))

    def _describe(self, call):
        i = bisect.bisect([episode.began for episode in self.episodes], call.began) - 1
        episode = self.episodes[i]
        return (f"{call.action} by sidecar {call.sidecar} from {call.began - episode.began:.3f} to "
                f"{call.ended - episode.began:.3f} s into episode {i} ({episode.fault})")

    def check_filter(self):
        """Returns the wrong answers, and the figures of the run."""
        by_key = defaultdict(lambda: ([], [], []))
        for call in self.filter_calls:
            for key, seen in zip(call.keys, call.answer):
                adds, holders, misses = by_key[key]
                if call.action == "add":
                    adds.append(call)
                if call.action == "add" or seen:
                    holders.append(call)
                if not seen:
                    misses.append(call)

        wrong, new_twice, missed = [], 0, 0
        for key, (adds, holders, misses) in by_key.items():
            news = sorted((c for c in misses if c.action == "add"), key=lambda c: c.ended)
            new_twice += len(news) > 1
            for first, second in zip(news, news[1:]):
                if not self._may_be_missed(first, second):
                    wrong.append(("new twice", key, first, second))
            pairs = [(held, miss) for miss in misses for held in holders if held.ended < miss.began]
            missed += bool(pairs)
            wrong += [("lost", key, *pair) for pair in pairs if not self._may_be_missed(*pair)]
            if adds and not news and not any(
                    self._reported(FILTER, add.began, add.ended) for add in adds):
                wrong.append(("never new", key, adds[0]))
            if holders and min(c.ended for c in holders) < min(
                    (add.began for add in adds), default=math.inf):
                wrong.append(("seen before any add", key, holders[0]))
        wrong += [("repeat answered otherwise", first.keys[0], first, repeat)
                  for first, repeat in self.repeats
                  if first.answer != repeat.answer and not self._may_be_missed(first, repeat)]
        figures = {"keys": sum(bool(adds) for adds, _, _ in by_key.values()),
                   "keys new twice": new_twice, "keys missed": missed}
        return self._explain(wrong), figures

    def check_cache(self):
        """Returns the wrong answers. A report of loss excuses a miss, but never an old value."""
        writes, reads = defaultdict(list), defaultdict(list)
        for call in self.cache_calls:
            for i, key in enumerate(call.keys):
                if call.action == "get":
                    reads[key].append((call, call.answer[i]))
                else:
                    writes[key].append(call)

        wrong = []
        for key, gets in reads.items():
            puts = {call.answer: call for call in writes[key] if call.action == "put"}
            invalidations = [call for call in writes[key] if call.action == "invalidate"]
            unread = sorted(writes[key], key=lambda call: call.ended, reverse=True)
            newest = None  # Of the writes that were acknowledged before the get, the last to begin.
            for get, version in sorted(gets, key=lambda read: read[0].began):
                while unread and unread[-1].ended < get.began:
                    write = unread.pop()
                    newest = write if newest is None or write.began > newest.began else newest
                if version is not None:
                    if version not in puts or puts[version].began > get.ended:
                        wrong.append(("a value that was not put", key, get))
                    elif newest and puts[version].ended < newest.began:
                        wrong.append(("an old value", key, puts[version], newest, get))
                elif newest and not self._reported(CACHE, newest.began, get.ended) and not any(
                        each.ended > newest.began and each.began < get.ended
                        for each in reversed(invalidations)):
                    wrong.append(("a value lost", key, newest, get))
        return self._explain(wrong)

    def _explain(self, wrong):
        """One line for each set of calls, with the first key that they got wrong."""
        lines = {}
        for what, key, *calls in wrong:
            lines.setdefault(f"{what}: {', then '.join(map(self._describe, calls))}", key)
        return [f"key {key}, {line}" for line, key in lines.items()]
