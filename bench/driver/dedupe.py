"""`bloomgauge dedupe` against awk."""

import filecmp
import random
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from .bench import Bench
from .datasets import url_keys
from .machine import Failure, seconds_taken
from .report import Figure, Result


def dedupe_command(bench: Bench, lines: float = 5e6) -> list[Result]:
    """A file of URLs, a tenth of them repeats, on the client's core. Memory is the peak that is
    resident, which counts the pages of runs that the system has mapped from its cache."""
    count = bench.size(lines)
    stems = url_keys().stems.splitlines()
    chance = random.Random(1)

    def measure(command: list[object], output: Path) -> list[Figure]:
        # A child of this process would inherit its peak memory, so time(1) starts the command.
        timed = ["/usr/bin/time", "--format=%M", f"--output={output}.peak", *map(str, command)]
        with output.open("wb") as file:
            seconds = seconds_taken(partial(subprocess.run, timed, stdout=file, check=True))
        return [Figure(count / seconds, "keys/s"),
                Figure(int(Path(f"{output}.peak").read_text()) / 1024, "MiB")]

    with tempfile.TemporaryDirectory(dir=bench.machine.folder) as folder:
        urls, ours, theirs = (Path(folder) / name for name in ("urls", "ours", "theirs"))
        numbers = (chance.randrange(i) if i % 10 == 9 else i for i in range(count))
        with urls.open("wb") as file:
            file.writelines(b"%s%d\n" % (stems[i % len(stems)], i) for i in numbers)
        speed, memory, peer_speed, peer_memory = bench.medians_of_each(
            lambda: measure([bench.machine.bloomgauge, "dedupe", urls], ours)
            + measure(["mawk", "!s[$0]++", urls], theirs))
        if not filecmp.cmp(ours, theirs, shallow=False):
            raise Failure("dedupe and mawk printed different lines")
    return [Result(speed, "mawk", peer_speed, least_ratio=5, detail="speed"),
            Result(memory, "mawk", peer_memory, most_ratio=0.2, detail="peak memory")]
