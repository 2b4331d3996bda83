"""What the servers hold, in terms that fit both sides."""

import random
from dataclasses import dataclass
from pathlib import Path

WORDS = Path("/usr/share/dict/american-english-insane")
VALUE = "v" * 100
FP_RATE = 0.01
BATCH = 1000


@dataclass(frozen=True)
class Keys:
    """Key i is line i of the stems, counted round and round, and then maybe 8 bytes for i."""

    stems: bytes
    numbered: bool = True


def sized_keys(size: int) -> Keys:
    return Keys((b"event:" * size)[:size - 8] + b"\n")


def word_keys() -> Keys:
    return Keys(WORDS.read_bytes(), numbered=False)


def url_keys() -> Keys:
    """Made of words, with shared hosts and paths of uneven length."""
    chance = random.Random(1)
    words = WORDS.read_bytes().split()
    hosts = chance.sample(words, 100)
    return Keys(b"".join(
        b"https://www.%s.example/%s?id=\n"
        % (chance.choice(hosts), b"/".join(chance.sample(words, chance.randint(1, 6))))
        for _ in range(5000)))


@dataclass(frozen=True)
class Dataset:
    """A filter or cache, and the keys that are written to it: numbers 0 to `added`."""

    capacity: int
    added: int
    is_cache: bool = False
    kind: str = "bloom"
    when_full: str = "grow"
    keys: Keys = sized_keys(20)
    warm_up: int = 0  # Keys written before a run of writes is timed.

    @property
    def held(self) -> int:
        """How many of the latest keys are sure to be present."""
        return min(self.added, self.capacity) if self.when_full == "rotate" else self.added
