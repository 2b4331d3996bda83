"""How any Redis is reached and followed, seen through --watch."""

import signal
from pathlib import Path

import pytest

from harness import free_port, run_cli, wait_until
from redis_servers import OFTEN, Cluster, KvrocksWithNamespaces, Proxy, Sentinel
from test_access import make_certificate
from test_watch import is_up, watched, why_down


def wait_for_polls(node):
    before = node.calls().get("scan", 0)
    wait_until(lambda: node.calls().get("scan", 0) > before + 6, f"polls of {node.source}")


def tls_flags(folder, subject):
    """Redis's flags for a self-signed certificate, and its file."""
    naming = f"-subj /CN=store -addext subjectAltName={subject}"
    certificate, key = make_certificate(folder, subject.split(":")[1], naming)
    return ("--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file",
            certificate, "--tls-auth-clients", "no"), certificate


def test_passwords_are_used_and_never_shown(start, start_redis):
    redis = start_redis("--requirepass", "s3cret")
    redis("ACL", "SETUSER", "me", "on", ">s3cret,@/", "~*", "+@all")
    server = start(
        f"--watch=redis://me:s3cret%2C%40%2F@{redis.source}/3", *OFTEN,
        "--watch", f"redis://:s3cret@{redis.source}/1,redis://me:s3cret-not@{redis.source}/2")
    for database in (1, 3):
        wait_until(lambda: is_up(server, source=f"{redis.source}/{database}"), "the first poll")
    assert "refused the user or password" in why_down(server)
    assert "needs a password" in why_down(start("--watch", redis.url))
    assert "s3cret" not in "".join([
        server.log, server.get("/metrics").text, server.get("/v1/filters").text,
        Path(f"/proc/{server.process.pid}/cmdline").read_text()])


@pytest.mark.parametrize("url, fault", [
    ("http://:s3cret@127.0.0.1:1", "scheme"), ("redis://s3cret@127.0.0.1:1", "no colon"),
    ("redis://:s3cret%@127.0.0.1:1", "hex digits"), ("redis://:s3cret@", "host"),
    ("redis://me:s3cret", "port"), ("redis://:s3cret@127.0.0.1:1/x", "database"),
    ("redis+sentinel://:s3cret@127.0.0.1:1", "name of a master")])
def test_a_bad_url_is_refused_without_repeating_it(url, fault):
    result = run_cli("--in-memory", "--listen", "127.0.0.1:0", "--watch", url)
    assert result.returncode == 1
    assert "--watch" in result.stderr and fault in result.stderr and "s3cret" not in result.stderr


def test_tls_verifies_the_authority_and_the_name(start, start_redis, tmp_path):
    flags, certificate = tls_flags(tmp_path, "IP:127.0.0.1")
    port = free_port()
    start_redis("--tls-port", port, *flags)
    server = start("--watch", f"rediss://127.0.0.1:{port}", "--redis-ca", certificate)
    wait_until(lambda: is_up(server), "the first poll")
    assert "self-signed" in why_down(start("--watch", f"rediss://127.0.0.1:{port}"))
    assert "mismatch" in why_down(
        start("--watch", f"rediss://localhost:{port}", "--redis-ca", certificate))


def test_a_tls_cluster_is_verified_against_the_announced_or_configured_name(
        start, start_redis, tmp_path):
    flags, certificate = tls_flags(tmp_path, "DNS:localhost")
    other_flags, other_certificate = tls_flags(tmp_path, "DNS:node.test")
    authorities = tmp_path / "authorities.pem"
    authorities.write_text(certificate.read_text() + other_certificate.read_text())
    ports = [free_port() for _ in range(3)]
    each = iter(zip(ports, (flags, flags, other_flags)))

    def start_node(kind):
        port, own_flags = next(each)
        return start_redis("--tls-port", port, "--tls-cluster", "yes", *own_flags,
                           "--tls-ca-cert-file", authorities, kind=kind)

    cluster = Cluster(start_node)
    server = start("--watch", f"rediss://localhost:{ports[0]}", "--redis-ca", authorities, *OFTEN)
    wait_until(lambda: any(f"127.0.0.1:{ports[2]}" in event["reason"] and "mismatch" in
                           event["reason"] for event in server.events("source_down")), "a refusal")
    cluster.nodes[2]("CONFIG", "SET", "cluster-announce-hostname", "node.test")
    wait_until(lambda: is_up(server), "a poll of every master")


@pytest.mark.parametrize("flags", [
    ("--rename-command", "CLUSTER", "", "--rename-command", "INFO", ""),
    ("--user", "default", "on", "nopass", "~*", "+scan", "+ping")])
def test_a_server_that_refuses_cluster_slots_and_info_is_a_single_one(start, start_redis, flags):
    server = start("--watch", start_redis(*flags).url)
    wait_until(lambda: is_up(server), "the first poll")


def test_a_kvrocks_namespace_is_a_single_server(start, start_redis):
    kvrocks = start_redis("--requirepass", "admin", kind=KvrocksWithNamespaces)
    kvrocks("NAMESPACE", "ADD", "team", "token")
    kvrocks.password = "token"
    kvrocks("BF.ADD", "ours", 1)
    server = start("--watch", f"redis://:token@{kvrocks.source}", *OFTEN)
    wait_until(lambda: list(watched(server)) == ["ours"], "the namespace's filter")


def test_a_replica_can_be_watched_and_an_address_can_lead_elsewhere(start, start_redis):
    master, replica = start_redis(), start_redis()
    replica.follow(master)
    with Proxy(replica) as proxy:
        server = start("--watch", proxy.url, *OFTEN)
        wait_for_polls(replica)
        assert is_up(server)
        proxy.point_at(master)
        replica.kill()
        wait_for_polls(master)


def test_sentinels_lead_to_each_new_master_after_the_first_of_them_dies(start, start_redis):
    group = Sentinel(start_redis, "--requirepass", "s3cret")
    server = start("--watch", f"redis+sentinel://:s3cret@{group.source}", *OFTEN)
    first = group.master
    wait_for_polls(first)
    # These Sentinels demand no password, so they are not told the master's.
    assert not any(sentinel.calls().get("auth") for sentinel in group.sentinels)
    group.sentinels[0].kill()
    first.process.send_signal(signal.SIGSTOP)
    wait_for_polls(group.wait_for_master_other_than(first))
    wait_until(lambda: is_up(server, source=group.source), "a whole poll")


def test_a_master_that_is_replaced_while_well_is_left(start, start_redis):
    group = Sentinel(start_redis, "--requirepass", "s3cret", sentinels=1,
                     sentinel_flags=("--requirepass", "s3cret"))
    start("--watch", f"redis+sentinel://:s3cret@{group.source}", *OFTEN)
    wait_for_polls(group.master)
    wait_for_polls(group.fail_over())


def test_a_wrong_sentinel_url_is_explained(start, start_redis):
    group = Sentinel(start_redis, sentinels=1)
    master, replica = group.nodes
    group.sentinels[0]("SENTINEL", "MONITOR", "mistaken", "127.0.0.1", replica.port, 2)
    for address, fault in [(f"{group.source}x", "no master named mainx"),
                           (f"{master.source}/main", "needs the address of a Sentinel"),
                           (f"{group.sentinels[0].source}/mistaken", "is a replica")]:
        assert fault in why_down(start("--watch", f"redis+sentinel://{address}"))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_a_cluster_is_followed_when_the_configured_master_is_replaced(start, start_redis, ending):
    cluster = Cluster(start_redis, replicas=1)
    server = start("--watch", cluster.url, "--redis-timeout", "1h", *OFTEN)
    wait_for_polls(cluster.masters[0])
    cluster.masters[0].process.send_signal(ending)
    wait_for_polls(cluster.replicas[0])
    wait_until(lambda: is_up(server), "a whole poll")
