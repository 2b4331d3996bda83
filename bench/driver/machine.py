"""The programs, the two cores, and what the kernel knows of a process."""

import os
import re
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class Failure(Exception):
    """A measurement that cannot be trusted, or could not be made."""


@dataclass(frozen=True)
class Machine:
    bloomgauge: Path
    generator: Path
    redis_server: Path
    redis_module: Path | None
    webdis: Path
    folder: Path
    server_core: int
    client_core: int

    def start_server(self, command: Sequence[object], is_measured: bool,
                     **options: Any) -> subprocess.Popen[bytes]:
        """On one core from its first instruction, so that it sees no other. That is the client's
        core for a helper that is not being measured."""
        os.sched_setaffinity(0, {self.server_core if is_measured else self.client_core})
        try:
            return subprocess.Popen([str(word) for word in command], **options)
        finally:
            os.sched_setaffinity(0, {self.client_core})


_held_ports: deque[socket.socket] = deque()


def free_port() -> int:
    """It stays bound for a while, so that no one else is given it. A server can still listen."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _held_ports.append(holder)
    if len(_held_ports) > 100:
        _held_ports.popleft().close()
    return int(holder.getsockname()[1])


def wait_until(condition: Callable[[], bool], what: str, pause: float = 0.001) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(pause)


def seconds_taken(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def cpu_seconds(pid: int) -> float:
    """To the nanosecond, from the clock that clock_getcpuclockid(3) names."""
    return time.clock_gettime(~pid << 3 | 2)


def drop_from_page_cache(path: Path) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def describe_hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (f"{model[1] if model else os.uname().machine}, {os.cpu_count()} cores, "
            f"{memory:.0f} GiB, Linux {os.uname().release}")
