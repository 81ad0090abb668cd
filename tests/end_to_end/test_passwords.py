"""What another user of the machine can get at: the private Redis, the API, files and the process list."""

import contextlib
import json
import re
import shlex
import stat
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
import redis

from tests.support.commands import Background, fetch, tracklane, wait_for_frames
from tests.support.servers import free_port

ROOT = Path(__file__).parents[2]


def post_camera(url, token=None, **settings):
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    request = urllib.request.Request(f"{url}/api/cameras", json.dumps(settings).encode(), headers)
    try:
        with urllib.request.urlopen(request) as reply:
            return reply.status, ""
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_other_users_read_results_and_no_password(patch_model, clip, tmp_path, monkeypatch):
    monkeypatch.setenv("YARD_PASSWORD", "s3cret")
    (state := tmp_path / "state").mkdir(mode=0o755)
    source = f"rtsp://admin:s3cret@127.0.0.1:{free_port()}/main"
    with Background(
        "run", f"demo={clip}", f"door={source}", "--loop", "--model", patch_model.folder, "--port", 0
    ) as run:
        stranger = redis.Redis.from_url(run.redis_url, protocol=2)
        wait_for_frames(stranger, "demo", 5)

        # All that a consumer does.
        stream = "tracklane:{demo}:tracks"
        assert stranger.smembers("tracklane:cameras") == {b"demo", b"door"}
        assert redis.Redis.from_url(run.redis_url).xread({stream: "0"}, count=1, block=1000)
        stranger.xgroup_create(stream, "billing", "0")
        ((_, [(entry, _)]),) = stranger.xreadgroup("billing", "me", {stream: ">"}, count=1)
        assert stranger.xautoclaim(stream, "billing", "you", 0)[1] and stranger.xack(stream, "billing", entry)
        assert stranger.xinfo_groups(stream) and stranger.xgroup_destroy(stream, "billing")

        internal = [key for key in stranger.scan_iter() if not re.search(rb":(tracks|events|cameras)$", key)]
        assert any(key.endswith(b"definitions") for key in internal)
        refused = [(command, key) for key in internal for command in ("DUMP", "HGETALL", "DEL")]
        refused += [("EVAL", "return 1", 0), ("CONFIG", "GET", "dir"), ("ACL", "LIST"), ("SLOWLOG", "GET")]
        refused += [("MONITOR",), ("SYNC",), ("CLIENT", "LIST"), ("XADD", stream, "*", "data", "{}")]
        for command in refused:
            with pytest.raises(redis.exceptions.NoPermissionError):
                stranger.execute_command(*command)

        owners_password = json.loads((state / "address.json").read_text())["owner_url"].split(":")[2][:48]
        secret = re.compile(f"s3cret|{owners_password}")
        holders = [each for each in state.rglob("*.*") if secret.search(each.read_text("latin-1"))]
        assert len(holders) == 2 and not any(each.stat().st_mode & stat.S_IROTH for each in holders)
        for process in (psutil.Process(run.process.pid), *run.children()):
            with contextlib.suppress(psutil.NoSuchProcess):
                assert not secret.search(" ".join(process.cmdline()))

        web = run.wait_for_line(r"Web view: (\S+)")[1]
        elsewhere = f"127.0.0.1:{free_port()}"
        for stolen in (f"rtsp://a:${{YARD_PASSWORD}}@{elsewhere}/", f"http://{elsewhere}/${{YARD_PASSWORD}}"):
            status, text = post_camera(web, name="yard", source=stolen)
            assert status == 403 and "TRACKLANE_TOKEN" in text
        assert post_camera(web, name="yard", source="/${YARD_PASSWORD}")[0] == 403

        shown = [run.output, fetch(f"{web}/api/cameras")]
        for command in ("camera add front door", "camera remove", "tail", "model reset", "report --camera"):
            shown.append(tracklane(*command.split(), source, status=None).stderr)
            assert "admin:***@" in shown[-1]
        shown.append(tracklane("camera", "add", source, str(clip), status=1).stderr)
        assert not secret.search("".join(shown))

        # The owner's commands work, whether they are given the URL or not.
        tracklane("camera", "remove", "door", "--redis", run.redis_url)
        assert "door" not in tracklane("camera", "list").stdout
        assert (
            "no permissions"
            in tracklane("status", "--redis", run.redis_url, "--state-dir", "x", status=1).stderr
        )


def test_with_a_token_the_api_takes_variables(redis_url, monkeypatch):
    monkeypatch.setenv("TRACKLANE_TOKEN", "t0ken")
    with Background("stage", "tracker", "--redis", redis_url, "--port", 0) as stage:
        web = stage.wait_for_line(r"Web view: (\S+)")[1]
        source = f"rtsp://admin:${{YARD_PASSWORD}}@127.0.0.1:{free_port()}/main"
        assert post_camera(web, "t0ken", name="yard", source=source)[0] == 201


@pytest.mark.parametrize("server", ["redis_url", "cluster_url"])
def test_the_documented_acl_is_enough(server, request, patch_model, clip):
    url = request.getfixturevalue(server)
    rule = re.search(r"ACL SETUSER .*", (ROOT / "docs/redis.md").read_text())[0]
    assert "-@dangerous" in rule
    admin = (redis.RedisCluster if server == "cluster_url" else redis.Redis).from_url(url, protocol=2)
    nodes = [admin] if server == "redis_url" else list(map(admin.get_redis_connection, admin.get_nodes()))
    for node in nodes:
        node.execute_command(*shlex.split(rule.replace(" +info", "")))
    limited = url.replace("//", "//tracklane:PASSWORD@")
    tracklane("run", f"door={clip}", "--model", patch_model.folder, "--redis", limited, "--out", "out")
    assert "ended" in tracklane("status", "--redis", limited).stdout
    assert len(Path("out/door.jsonl").read_text().splitlines()) == admin.xlen("tracklane:{door}:tracks") > 0
    refused = {each["object"] for node in nodes for each in node.acl_log()}
    assert refused <= {"info", "config|get", "client|setinfo"}
