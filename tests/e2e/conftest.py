import pytest

pytest.register_assert_rewrite("harness")

from harness import Server  # noqa: E402
from redis_servers import Redis  # noqa: E402
from sidecars import sidecars  # noqa: E402
from stalls import Disk  # noqa: E402


@pytest.fixture
def start(tmp_path):
    """Starts servers with the given flags, and checks that each stops cleanly."""
    servers = []

    def start_server(*flags, wait_ready=True, **options):
        servers.append(Server(tmp_path / f"server{len(servers)}", *flags, **options))
        return servers[-1].start(wait_ready)

    yield start_server
    try:
        for server in servers:
            if server.process.returncode is None:
                server.stop()
    finally:
        for server in servers:
            server.process.kill()


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path / "stalls")


@pytest.fixture
def start_redis(tmp_path):
    """Starts a Redis with the given flags, or another kind of server from redis_servers.py."""
    servers = []

    def start_server(*flags, kind=Redis):
        servers.append(kind(tmp_path / f"redis{len(servers)}", *flags))
        return servers[-1].start()

    yield start_server
    for server in servers:
        server.kill()


@pytest.fixture
def redis(start_redis):
    return start_redis()


@pytest.fixture
def servers(start, redis):
    """Two sidecars that share one Redis."""
    return sidecars(start, redis)


@pytest.fixture
def server(start):
    """With default settings."""
    return start()
