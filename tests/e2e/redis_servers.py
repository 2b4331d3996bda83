"""Real Redis and Kvrocks servers on loopback, and enough of a client to set them up."""

import contextlib
import socket
import subprocess
import threading

from harness import free_port, require_program, wait_until

SLOTS = 16384
OFTEN = ("--watch-interval", "50ms")


class RedisError(Exception):
    pass


def encode(*words):
    words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(words) + b"".join(
        b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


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
        self.password = flags[flags.index("--requirepass") + 1] if "--requirepass" in flags else ""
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
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            stream = connection.makefile("rb")
            if self.password:
                connection.sendall(encode("AUTH", self.password))
                read_reply(stream)
            connection.sendall(encode(*words))
            return read_reply(stream)

    def info(self, section):
        lines = self("INFO", section).splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def calls(self):
        """How often each command has run, by the server's own statistics."""
        return {name.removeprefix("cmdstat_"): int(stats.split(",")[0].removeprefix("calls="))
                for name, stats in self.info("commandstats").items()}

    def is_alive(self):
        return self.process.poll() is None

    def is_master(self):
        return self("ROLE")[0] == "master"

    def follow(self, master):
        """Makes it a replica, and waits for its copy."""
        self("REPLICAOF", "127.0.0.1", master.port)
        self.wait_for_copy()

    def wait_for_copy(self):
        wait_until(lambda: self.info("replication").get("master_link_status") == "up", "a copy")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Kvrocks(Redis):
    def command_line(self):
        return [require_program("kvrocks"), "--dir", self.folder, "--workers", 2]


class KvrocksWithNamespaces(Kvrocks):
    def command_line(self):
        configuration = self.folder / "kvrocks.conf"  # It keeps its namespaces in this file.
        configuration.touch()
        return [*super().command_line(), "-c", configuration]


class SentinelNode(Redis):
    def command_line(self):
        configuration = self.folder / "sentinel.conf"
        configuration.touch()
        return [require_program("redis-server"), configuration, "--sentinel"]


class Sentinel:
    """A master, its replicas, and the Sentinels that watch them. `flags` are the data servers'."""

    NAME = "main"

    def __init__(self, start_redis, *flags, replicas=1, sentinels=3, sentinel_flags=()):
        self.nodes = [start_redis(*flags) for _ in range(1 + replicas)]
        self.sentinels = [start_redis(*sentinel_flags, kind=SentinelNode) for _ in range(sentinels)]
        self.source = f"{self.sentinels[0].source}/{self.NAME}"
        self.url = f"redis+sentinel://{self.source}"
        first = self.nodes[0]
        for node in self.nodes:
            node("CONFIG", "SET", "masterauth", first.password)
        for replica in self.nodes[1:]:
            replica.follow(first)
        login = ("auth-pass", first.password) if first.password else ()
        for sentinel in self.sentinels:
            # The defaults make each step of a failover take seconds.
            sentinel("SENTINEL", "DEBUG", "info-period", 100, "publish-period", 100,
                     "ping-period", 100, "ask-period", 100, "tilt-period", 100)
            sentinel("SENTINEL", "MONITOR", self.NAME, "127.0.0.1", first.port, sentinels // 2 + 1)
            sentinel("SENTINEL", "SET", self.NAME, "down-after-milliseconds", 1000,
                     "failover-timeout", 3000, *login)
        wait_until(lambda: all(len(sentinel("SENTINEL", "SENTINELS", self.NAME)) == sentinels - 1
                               and len(sentinel("SENTINEL", "REPLICAS", self.NAME)) == replicas
                               for sentinel in self.sentinels), "the Sentinels to meet", pause=0.05)
        for sentinel in self.sentinels:
            # After four of these periods, one that has not heard of a promotion would undo it.
            sentinel("SENTINEL", "DEBUG", "publish-period", 700)

    def _live_sentinels(self):
        return [sentinel for sentinel in self.sentinels if sentinel.is_alive()]

    @property
    def master(self):
        """The node that the live Sentinels name, once they agree."""
        def agreed():
            ports = {int(sentinel("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.NAME)[1])
                     for sentinel in self._live_sentinels()}
            return len(ports) == 1 and next(node for node in self.nodes if node.port in ports)
        return wait_until(agreed, "the Sentinels to agree", pause=0.05)

    def wait_for_master_other_than(self, old):
        wait_until(lambda: self.master is not old, "a failover", seconds=60, pause=0.05)
        return self.master

    def fail_over(self):
        """Promotes a replica although the master may be well, and returns the new master."""
        old = self.master

        def begun():
            with contextlib.suppress(RedisError):  # Another is under way, or no replica is ready.
                return self._live_sentinels()[0]("SENTINEL", "FAILOVER", self.NAME)
        wait_until(begun, "a failover to begin", pause=0.05)
        return self.wait_for_master_other_than(old)


class Proxy:
    """One address in front of a server, as a managed service has. Use it in a `with`."""

    def __init__(self, target):
        self.target = target
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.source = f"127.0.0.1:{self.port}"
        self.url = f"redis://{self.source}"
        self.sockets = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def point_at(self, target):
        """Like a change in DNS, it leaves open connections where they are."""
        self.target = target

    def pass_on(self, data, is_request):
        """What to send in place of `data`. A subclass may change it, or hold it up."""
        return data

    def close(self):
        self._shut_down(self.listener, *self.sockets)
        self.listener.close()

    @staticmethod
    def _shut_down(*sockets):
        for each in sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        address = ("127.0.0.1", self.target.port)
        with contextlib.suppress(OSError), client, socket.create_connection(address) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.sockets.add(client)
            replies = threading.Thread(target=self._copy, args=(server, client), daemon=True)
            replies.start()
            self._copy(client, server)
            replies.join()
        self.sockets.discard(client)

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                sink.sendall(self.pass_on(data, source in self.sockets))
        self._shut_down(source, sink)


class ClusterNode(Redis):
    def __init__(self, folder, *flags):
        self.bus_port = free_port()
        super().__init__(
            folder, "--cluster-enabled", "yes", "--cluster-port", self.bus_port, *flags)

    @property
    def id(self):
        return self("CLUSTER", "MYID")


class Cluster:
    """Three masters, of which the first `replicas` have a replica. `flags` are each node's."""

    def __init__(self, start_redis, *flags, replicas=0):
        if replicas:  # By default a dead master is replaced only after 15 seconds.
            flags = ("--cluster-node-timeout", 1000, "--cluster-replica-validity-factor", 0,
                     "--cluster-allow-replica-migration", "no", "--repl-ping-replica-period", 1,
                     *flags)
        self.nodes = [start_redis(*flags, kind=ClusterNode) for _ in range(3 + replicas)]
        self.masters, self.replicas = self.nodes[:3], self.nodes[3:]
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
        for replica, master in zip(self.replicas, self.masters):
            replica("CLUSTER", "REPLICATE", master.id)
        for replica in self.replicas:
            replica.wait_for_copy()
        wait_until(lambda: all(node("CLUSTER", "NODES").count("slave") == replicas
                               for node in self.nodes), "the replicas to be known", pause=0.05)

    def master_of(self, key):
        slot = self._live_nodes()[0]("CLUSTER", "KEYSLOT", key)
        port = next(master[1] for first, last, master, *_ in self._live_nodes()[0](
            "CLUSTER", "SLOTS") if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def _live_nodes(self):
        return [node for node in self.nodes if node.is_alive()]

    def fail_over(self, master, *how):
        """Promotes its replica and returns it. `how` may be FORCE or TAKEOVER, as in Redis."""
        self.replicas[self.masters.index(master)]("CLUSTER", "FAILOVER", *how)
        return self.wait_for_replacement(master)

    def wait_for_replacement(self, master):
        """Returns its replica once that has taken over, and swaps the two in the lists."""
        i = self.masters.index(master)
        replica = self.replicas[i]
        wait_until(lambda: all(
            replica.port in (entry[2][1] for entry in node("CLUSTER", "SLOTS"))
            and "cluster_state:ok" in node("CLUSTER", "INFO")
            for node in self._live_nodes()), "a failover", seconds=60, pause=0.05)
        self.masters[i], self.replicas[i] = replica, master
        return replica

    def move(self, slot, source, target):
        self.begin_move(slot, source, target)
        self.finish_move(slot, source, target)

    def begin_move(self, slot, source, target):
        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)

    def finish_move(self, slot, source, target):
        """Two keys at a time, so that clients meet a slot that is half moved."""
        while keys := source("CLUSTER", "GETKEYSINSLOT", slot, 2):
            source("MIGRATE", "127.0.0.1", target.port, "", 0, 60_000, "KEYS", *keys)
        # An epoch above all others', as a slower move would have learnt by gossip.
        wait_until(lambda: epoch(target) >= max(map(epoch, self._live_nodes())), "gossip",
                   pause=0.05)
        for node in dict.fromkeys([target, source, *self.masters]):
            node("CLUSTER", "SETSLOT", slot, "NODE", target.id)

    def slots_in_use(self, node):
        return {node("CLUSTER", "KEYSLOT", key) for key in node("KEYS", "*")}


def epoch(node):
    return int(node("CLUSTER", "INFO").split("cluster_current_epoch:")[1].split()[0])
