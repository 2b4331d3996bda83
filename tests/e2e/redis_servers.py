"""Real Redis and Kvrocks servers on loopback, and enough of a client to set them up."""

import socket
import subprocess

from harness import free_port, require_program, wait_until

SLOTS = 16384


class RedisError(Exception):
    pass


def read_reply(stream):
    line = stream.readline()
    if not line:
        raise ConnectionError("closed")
    kind, text = line[:1], line[1:-2].decode(errors="surrogateescape")
    if kind == b"-":
        raise RedisError(text)
    if kind == b"+":
        return text
    number = int(text)
    if kind == b":":
        return number
    if number < 0:
        return None
    if kind == b"*":
        return [read_reply(stream) for _ in range(number)]
    return stream.read(number + 2)[:-2].decode(errors="surrogateescape")


class Redis:
    """Call it with the words of a command."""

    def __init__(self, folder, *flags):
        self.folder = folder
        self.flags = flags
        self.port = free_port()
        self.source = f"127.0.0.1:{self.port}"
        self.url = f"redis://{self.source}"
        self.process = None
        folder.mkdir(parents=True)

    def command_line(self):
        return [require_program("redis-server"), "--save", "", "--repl-diskless-sync-delay", 0]

    def start(self):
        command = [*self.command_line(), "--bind", "127.0.0.1", "--port", self.port, *self.flags]
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=self.folder, stdout=log, stderr=log)
        wait_until(self._answers, "the server to start")
        return self

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return self("PING")
        except RedisError as error:
            return "NOAUTH" in str(error)
        except OSError:
            return False

    def __call__(self, *words):
        words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall(b"*%d\r\n" % len(words) + b"".join(
                b"$%d\r\n%s\r\n" % (len(word), word) for word in words))
            return read_reply(connection.makefile("rb"))

    def info(self, section):
        lines = self("INFO", section).splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def calls(self):
        """How often each command has run, by the server's own statistics."""
        return {name.removeprefix("cmdstat_"): int(stats.split(",")[0].removeprefix("calls="))
                for name, stats in self.info("commandstats").items()}

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Kvrocks(Redis):
    def command_line(self):
        return [require_program("kvrocks"), "--dir", self.folder, "--workers", 2]


class ClusterNode(Redis):
    def __init__(self, folder):
        self.bus_port = free_port()
        super().__init__(folder, "--cluster-enabled", "yes", "--cluster-port", self.bus_port)

    @property
    def id(self):
        return self("CLUSTER", "MYID")


class Cluster:
    """Three masters, and a replica of the first if asked."""

    def __init__(self, start_redis, with_replica=False):
        self.nodes = [start_redis(kind=ClusterNode) for _ in range(4 if with_replica else 3)]
        self.masters = self.nodes[:3]
        self.url, self.source = self.nodes[0].url, self.nodes[0].source
        for i, node in enumerate(self.masters):
            node("CLUSTER", "ADDSLOTSRANGE", SLOTS * i // 3, SLOTS * (i + 1) // 3 - 1)
            node("CLUSTER", "SET-CONFIG-EPOCH", i + 1)
        for i, node in enumerate(self.nodes):
            for other in self.nodes[:i]:
                node("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        wait_until(lambda: all("cluster_state:ok" in node("CLUSTER", "INFO")
                               and node("CLUSTER", "NODES").count("master") == len(self.nodes)
                               for node in self.nodes), "the cluster to form", pause=0.05)
        if with_replica:
            self.replica = self.nodes[3]
            self.replica("CLUSTER", "REPLICATE", self.masters[0].id)
            wait_until(lambda: all("slave" in node("CLUSTER", "NODES") for node in self.masters),
                       "the replica to be known", pause=0.05)

    def begin_move(self, slot, source, target):
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)

    def finish_move(self, slot, source, target):
        """Two keys at a time, so that clients meet a slot that is half moved."""
        while keys := source("CLUSTER", "GETKEYSINSLOT", slot, 2):
            source("MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "KEYS", *keys)
        # An epoch above all others', as a slower move would have learnt by gossip.
        wait_until(lambda: epoch(target) >= max(map(epoch, self.nodes)), "gossip", pause=0.05)
        for node in dict.fromkeys([target, source, *self.masters]):
            node("CLUSTER", "SETSLOT", slot, "NODE", target.id)

    def slots_in_use(self, node):
        return {node("CLUSTER", "KEYSLOT", key) for key in node("KEYS", "*")}


def epoch(node):
    return int(node("CLUSTER", "INFO").split("cluster_current_epoch:")[1].split()[0])
