"""Redis as sites run it: with failover, Sentinel, a memory limit, an ACL, and a clock that was set back."""

import contextlib
import re
import socket
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis

from tests.support.servers import free_port, listening, redis_server, running, succeeds, wait_for
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.heartbeats import TrackerHeartbeat
from tracklane.pipeline.transport import heartbeats, keys
from tracklane.pipeline.transport.connection import connect, is_logged_or_replicated
from tracklane.pipeline.transport.leases import LEASE_MILLISECONDS, Lease, renew_all

HOUR = 3600 * 1000


@contextlib.contextmanager
def primary_and_replica(folder, *options):
    (folder / "replica").mkdir()
    options = "--repl-diskless-sync-delay", 0, *options
    with (
        redis_server(folder, *options) as first,
        redis_server(
            folder / "replica", "--replicaof", "127.0.0.1", urlsplit(first).port, *options
        ) as second,
    ):
        yield urlsplit(first).port, urlsplit(second).port


@contextlib.contextmanager
def one_address(target):
    """Leads new connections to the port `target[0]`, and leaves the old ones where they are, as DNS does."""

    def relay(source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)

    def accept():
        with contextlib.suppress(OSError):
            while client := listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", target[0]))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"redis://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize(
    "write",
    [
        lambda client: client.set("key", 1),
        lambda client: Lease.acquire(client, "key"),
        lambda client: (
            client.pipeline(transaction=False).set("key", 1).execute(raise_on_error=False) == [True]
        ),
    ],
    ids=["command", "script", "pipeline"],
)
def test_a_failover_behind_one_address(tmp_path, write):
    with primary_and_replica(tmp_path) as (old, new), one_address(target := [old]) as url:
        client = connect(url)
        held = [client.connection_pool.get_connection() for _ in range(5)]
        for connection in held:
            client.connection_pool.release(connection)
        redis.Redis(port=new).replicaof("NO", "ONE")
        redis.Redis(port=old).replicaof("127.0.0.1", new)
        target[0] = new
        with pytest.raises(redis.ConnectionError, match="read-only"):
            write(client)
        assert not any(connection.is_connected for connection in held)
        assert write(client) and redis.Redis(port=new).exists("key")


def test_sentinel_leads_to_the_primary_and_follows_a_failover(tmp_path):
    port, password = free_port(), "s3cr@t/1"
    login = "--requirepass", password, "--masterauth", password
    with primary_and_replica(tmp_path, *login) as (old, new):
        replica = redis.Redis(port=new, password=password)
        wait_for(lambda: replica.info()["master_link_status"] == "up")
        Path("sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {port}\nrequirepass other\nsentinel monitor site 127.0.0.1 {old} 1\n"
            f"sentinel auth-pass site {password}\nsentinel down-after-milliseconds site 500\n"
        )
        with running("redis-server", "sentinel.conf", "--sentinel"):
            wait_for(lambda: listening(port))
            hosts = f"127.0.0.1:{free_port()},127.0.0.1:{port}"
            url = f"redis+sentinel://:{password}@{hosts}/site?sentinel_password=other"
            client = connect(url)
            client.set("before", 1)
            wait_for(lambda: replica.exists("before"))
            with pytest.raises(UserError, match="no Sentinel answers with a primary") as raised:
                connect(url.replace("/site", "/elsewhere"))
            assert not re.search("s3cr|other", str(raised.value))
            with pytest.raises(UserError, match=r"is a Sentinel. Write redis\+sentinel://.*/site"):
                connect(f"redis://:other@127.0.0.1:{port}")

            sentinel = redis.Redis(port=port, password="other", protocol=2)
            wait_for(
                lambda: [each for each in sentinel.sentinel_slaves("site") if each["master-port"] == old]
            )
            redis.Redis(port=old, password=password, retry=None).shutdown(nosave=True, now=True)
            wait_for(lambda: succeeds(lambda: client.set("after", 1)))
            assert replica.exists("before", "after") == 2


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-lru"])
def test_a_server_that_evicts_is_refused(client, redis_url, policy):
    client.config_set("maxmemory-policy", policy)
    connect(redis_url)  # Without a limit it evicts nothing.
    client.config_set("maxmemory", "1gb")
    with pytest.raises(UserError, match=f"{policy}.*noeviction"):
        connect(redis_url)
    client.config_set("maxmemory-policy", "noeviction")
    connect(redis_url)


def test_a_cluster_is_checked_on_each_node_and_repeats_nothing(cluster_url):
    client = connect(cluster_url)
    node = client.get_redis_connection(client.get_node_from_key("counter"))
    # The script does its work, and its reply is lost. A client that retried would count again.
    slow = redis.RedisCluster.from_url(cluster_url, retry=client.retry, socket_timeout=0.1, protocol=2)
    stall = "redis.call('INCR', KEYS[1]) local function now() local t = redis.call('TIME') "
    stall += "return t[1] + t[2] / 1e6 end local began = now() while now() < began + 0.3 do end"
    with pytest.raises(redis.TimeoutError):
        slow.eval(stall, 1, "counter")
    assert node.get("counter") == b"1" and client.retry.get_retries() == 0

    last = client.get_redis_connection(client.get_primaries()[-1])
    last.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    with pytest.raises(UserError, match="noeviction"):
        connect(cluster_url)


def test_pictures_are_kept_out_of_the_log_of_a_server_that_will_not_say_whether_it_has_one(client, redis_url):
    assert not is_logged_or_replicated(client)
    client.execute_command("ACL", "SETUSER", "default", "-@dangerous")
    assert is_logged_or_replicated(connect(redis_url))


def test_a_lease_from_before_the_clock_was_set_back_lasts_no_longer_than_any(client):
    holder = Lease.acquire(client, "lease")
    client.pexpire("lease", HOUR)
    assert Lease.acquire(client, "lease") is None
    assert 0 < client.pttl("lease") <= LEASE_MILLISECONDS and renew_all([holder]) == [True]


def test_a_heartbeat_from_before_the_clock_was_set_back_is_dropped(client):
    dead, alive = TrackerHeartbeat(), TrackerHeartbeat()
    heartbeats.announce(client, dead)
    client.zincrby(keys.heartbeats("tracker")[1], HOUR, dead.id)
    heartbeats.announce(client, alive)
    assert [each.id for each in heartbeats.working(client, "tracker")] == [alive.id]
