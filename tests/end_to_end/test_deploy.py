"""What is in deploy/ is linted and rendered, and its commands are run, though not in a container.

Only paths, ports and addresses are replaced, by those of a test's own folder and of loopback.
"""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.support.commands import TRACKLANE, fetch, newest, tracklane, wait_for_frames
from tests.support.history import rows_of
from tests.support.servers import certificate, free_port, redis_server, running, wait_for
from tracklane.pipeline.domain.heartbeats import STAGES
from tracklane.pipeline.domain.outputs import FINISH_SECONDS
from tracklane.pipeline.outputs.history import schema
from tracklane.pipeline.outputs.history.database import History
from tracklane.pipeline.transport.connection import connect

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/tracklane"
ENVIRONMENT = {"PATH": f"{Path(TRACKLANE).parent}{os.pathsep}{os.environ['PATH']}"}


def output(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def translated(text, places):
    """Each key of `places` is replaced by its value, in one pass."""
    places = {"0.0.0.0": "127.0.0.1", **places}
    return re.sub("|".join(map(re.escape, places)), lambda found: str(places[found[0]]), text)


def answers(url):
    with contextlib.suppress(OSError):
        return fetch(url)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_dockerfile(kind, patch_model, tmp_path):
    path = DEPLOY / f"Dockerfile.{kind}"
    output(Path(TRACKLANE).with_name("hadolint"), "--config", DEPLOY / "hadolint.yaml", path)
    places = {
        "9379": free_port(),
        "/opt/tracklane/bin/python ": f"{sys.executable} ",
        "/var/": f"{tmp_path}/",
    }
    text = translated(path.read_text().replace("\\\n", " "), places)
    last = dict(line.split(" ", 1) for line in text.splitlines() if line[:1].isupper())

    assert last["USER"] == "10001:10001"
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.findall(r"/source\[(.*)\]", text)) <= extras.keys()
    output(*shlex.split(re.search(rf"RUN ({sys.executable} .*)", text)[1]))
    environment = dict(pair.split("=", 1) for pair in last["ENV"].split()) | ENVIRONMENT
    command = *json.loads(last["ENTRYPOINT"]), *json.loads(last["CMD"]), "--model", patch_model.folder
    check = json.loads(last["HEALTHCHECK"].partition("CMD")[2])
    with running(*command, env=environment):
        wait_for(lambda: subprocess.run(check, env=environment, capture_output=True).returncode == 0)


def test_the_compose_file(patch_model, clip, tmp_path):
    files = "-f", DEPLOY / "compose/compose.yaml"
    services = json.loads(output("docker-compose", *files, "config", "--format", "json"))["services"]
    on_gpu = yaml.safe_load(
        output("docker-compose", *files, "-f", DEPLOY / "compose/compose.gpu.yaml", "config")
    )
    for build in (services["tracklane"]["build"], on_gpu["services"]["tracklane"]["build"]):
        assert Path(build["context"], build["dockerfile"]).is_file()
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    mounts = [mount for each in services.values() for mount in each.get("volumes", ())]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    output("promtool", "check", "config", "--syntax-only", DEPLOY / "compose/prometheus.yml")

    config = (DEPLOY / "compose/config/tracklane.yaml").read_text()
    Path("tracklane.yaml").write_text(f"model: {patch_model.folder}\n{config}")
    web, results = free_port(), free_port()
    local = json.loads(
        translated(
            json.dumps(services["tracklane"]), {"/etc/tracklane": tmp_path, "9379": web, "6379": results}
        )
    )
    # The volume as a Redis container left it. The image has no Redis but the one in the wheel.
    (tmp_path / "state").mkdir()
    with redis_server(tmp_path / "state", "--appendonly", "yes", "--appendfsync", "always") as url:
        tracklane("camera", "add", "yard", clip, "--loop", "--redis", url)
    # Only a container may listen on every address.
    assert local["command"].pop() == "--share-results"
    with running(TRACKLANE, *local["command"], env=os.environ | {"PATH": str(Path(TRACKLANE).parent)}):
        wait_for(lambda: answers(f"http://127.0.0.1:{web}/healthz"))
        with Path("tracklane.yaml").open("a") as file:
            file.write(f"  door: {{source: {clip}, loop: true}}\n")
        for camera in ("yard", "door"):
            wait_for_frames(connect(f"redis://127.0.0.1:{results}"), camera, 5)


def render(values, *options):
    Path("values.json").write_text(json.dumps(values))
    output("helm", "lint", "--strict", CHART, "-f", "values.json", *options)
    objects = list(yaml.safe_load_all(output("helm", "template", "t", CHART, "-f", "values.json", *options)))
    for each in objects:
        kubernetes_validate.validate(each, kubernetes_validate.latest_version(), strict=True)
    return {(each["kind"], re.sub(r"-[0-9a-f]{10}$", "", each["metadata"]["name"])): each for each in objects}


def test_the_chart_for_gpus_with_autoscaling():
    scaled = {role: {"autoscaling": {"enabled": True}} for role in ("decoder", "inference", "tracker")}
    values = {"redis": {"url": "redis://redis.example"}, "stages": scaled, "existingSecret": "mine"}
    objects = render(values, "-f", CHART / "values-gpu.yaml")

    pods = {
        name: each["spec"]["template"]["spec"]
        for (kind, name), each in objects.items()
        if kind in ("Deployment", "Job")
    }
    limits = {name: pod["containers"][0]["resources"]["limits"] for name, pod in pods.items()}
    assert all(
        pod["securityContext"]["runAsNonRoot"] and "memory" in limits[name] for name, pod in pods.items()
    )
    assert {pod["containers"][0]["image"] for pod in pods.values()} == {"tracklane:gpu"}
    on_gpu = {"t-build", "t-decoder", "t-inference"}
    assert {name for name in pods if "nvidia.com/gpu" in limits[name]} == on_gpu
    assert {name for name, pod in pods.items() if pod.get("tolerations")} == on_gpu
    classes = {name: pod["runtimeClassName"] for name, pod in pods.items() if "runtimeClassName" in pod}
    assert classes == dict.fromkeys(on_gpu, "nvidia")
    assert pods["t-decoder"]["containers"][0]["envFrom"][-1] == {"secretRef": {"name": "mine"}}
    (metric,) = objects["HorizontalPodAutoscaler", "t-inference"]["spec"]["metrics"]
    assert metric["pods"]["metric"]["name"] == "tracklane_worker_lag_seconds"
    assert metric["pods"]["target"]["averageValue"] == "500m"
    assert "replicas" not in objects["Deployment", "t-inference"]["spec"]


def test_the_charts_history_outlasts_its_pod():
    objects = render({"redis": {"url": "redis://redis.example"}})
    deployment = objects["Deployment", "t-outputs"]["spec"]
    pod = deployment["template"]["spec"]
    (container,) = pod["containers"]
    (mount,) = (
        each for each in container["volumeMounts"] if f"--state-dir={each['mountPath']}" in container["args"]
    )
    (volume,) = (each for each in pod["volumes"] if each["name"] == mount["name"])
    claim = objects["PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]]
    assert claim["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert deployment["strategy"] == {"type": "Recreate"} and deployment["replicas"] == 1
    assert pod["terminationGracePeriodSeconds"] > FINISH_SECONDS


@pytest.mark.parametrize(
    ("history", "mode", "is_accepted"),
    [
        ({}, "ReadWriteMany", False),
        ({"url": "/var/lib/tracklane/postgresql.sqlite"}, "ReadWriteMany", False),
        ({"url": "postgresql://db.example/t"}, "ReadWriteOnce", False),
        ({"url": "${HISTORY_URL}"}, "ReadWriteMany", True),
        ("PostgreSQL://db.example/t", "ReadWriteMany", True),
        (False, "ReadWriteMany", True),
    ],
)
def test_several_outputs_workers_need_postgresql_and_a_shared_volume(history, mode, is_accepted):
    stages = {"outputs": {"replicas": 2, "storage": {"accessMode": mode}}}
    Path("values.json").write_text(json.dumps({"redis": {"url": "r"}, "history": history, "stages": stages}))
    done = subprocess.run(["helm", "template", CHART, "-f", "values.json"], capture_output=True, text=True)
    assert ("needs PostgreSQL" not in done.stderr) == (done.returncode == 0) == is_accepted
    if is_accepted:
        files = (
            each.get("stringData", {}).get("tracklane.yaml", "") for each in yaml.safe_load_all(done.stdout)
        )
        assert {"history": history} in map(yaml.safe_load, files) and "Recreate" not in done.stdout


def test_a_pod_that_is_scraped_by_its_annotations_can_be_down():
    """Such a scrape job has a name of its own, and copies each pod's labels."""
    objects = render({"redis": {"url": "redis://redis.example"}})
    pods = [each["spec"]["template"] for (kind, _), each in objects.items() if kind == "Deployment"]
    assert all("runtimeClassName" not in pod["spec"] for pod in pods)
    series = [{"series": 'up{job="kubernetes-pods",app_kubernetes_io_name="other"}', "values": "0x5"}]
    for pod in pods:
        assert pod["metadata"]["annotations"]["prometheus.io/scrape"] == "true"
        labels = [
            re.sub(r"\W", "_", name) + f'="{value}"' for name, value in pod["metadata"]["labels"].items()
        ]
        series.append({"series": f'up{{job="kubernetes-pods",{",".join(labels)}}}', "values": "0x5"})
    firing = {
        "expr": 'count(ALERTS{alertname="TracklaneDown",alertstate="firing"})',
        "eval_time": "4m",
        "exp_samples": [{"labels": "{}", "value": len(STAGES)}],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    Path("test.yml").write_text(yaml.safe_dump({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [test]}))
    output("promtool", "test", "rules", "test.yml")


def test_the_charts_pods_track_a_camera(tiny_yolo_file, clip, tmp_path):
    password, name = 'p@ss:/#%41"x', 'door: "{{ x }}"'
    with redis_server(tmp_path, password=password) as url, contextlib.ExitStack() as stack:
        address = url.rpartition("@")[2].replace(str(tmp_path), "/etc/redis-tls")
        objects = render(
            {
                "redis": {"url": f"rediss://:${{REDIS_PASSWORD}}@{address}", "tlsSecret": "tls"},
                "secrets": {"REDIS_PASSWORD": password},
                "model": {"name": str(tiny_yolo_file[0])},
                "cameras": {name: {"source": str(clip), "loop": True}},
                "history": {"keep_days": 30},
                "stages": {"outputs": {"writeFiles": True}},
            }
        )
        files = {
            role: objects["Secret", f"t-{role}"]["stringData"]["tracklane.yaml"]
            for role in ("cameras", "outputs")
        }
        Path("tracklane.yaml").write_text(files["cameras"])
        folders = {
            "/etc/redis-tls": certificate(tmp_path)[0].parent,
            "/etc/tracklane": tmp_path,
            "/models": tmp_path,
            "/var/lib/tracklane": tmp_path / "volume",
        }

        def local(container):
            """Its command and environment. It gets only the folders that it mounts."""
            mounted = {mount["mountPath"] for mount in container["volumeMounts"]}
            places = {path: folders[path] for path in mounted & folders.keys()} | {"=9379": f"={free_port()}"}
            (secret,) = (objects["Secret", each["secretRef"]["name"]] for each in container["envFrom"])
            command = container.get("command") or [TRACKLANE, *container["args"]]
            return json.loads(translated(json.dumps([command, secret["stringData"]]), places))

        def run_to_end(container):
            command, environment = local(container)
            output(*command, env=os.environ | environment, timeout=120)

        for job in ("t-build", "t-cameras"):
            run_to_end(objects["Job", job]["spec"]["template"]["spec"]["containers"][0])
        Path("tracklane.yaml").write_text(files["outputs"])
        for role in STAGES:
            pod = objects["Deployment", f"t-{role}"]["spec"]["template"]["spec"]
            for container in pod.get("initContainers", ()):
                run_to_end(container)
            (container,) = pod["containers"]
            command, environment = local(container)
            stack.enter_context(running(*command, env=os.environ | environment))
            pod_url = "http://127.0.0.1:" + re.search(r"--port=(\d+)", " ".join(command))[1]
            for probe in ("livenessProbe", "readinessProbe"):
                wait_for(lambda url=pod_url + container[probe]["httpGet"]["path"]: answers(url))
            assert "tracklane_worker_lag_seconds{" in fetch(f"{pod_url}/metrics")
        client = connect(url)
        wait_for(lambda: newest(client, name).get("detected_frame"))
        wait_for(Path("volume/history.sqlite").exists)
        with History(str(tmp_path / "volume/history.sqlite")) as history:
            assert wait_for(lambda: rows_of(history, schema.runs))[0].camera == name
        wait_for(lambda: Path(f"volume/{name}.jsonl").stat().st_size)
