"""The dashboards' queries against a real Prometheus, and the alerts against promtool."""

import contextlib
import json
import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import yaml

from tests.support.commands import Background, fetch, metrics
from tests.support.servers import free_port, running, wait_for
from tests.support.students import write_short_sighted
from tracklane.pipeline.domain.heartbeats import STAGES
from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import connect

DEPLOY = Path(__file__).parents[2] / "deploy"
NAME = 'a "b" \\ <c>'


def test_every_query_of_every_dashboard_returns_data(patch_model, clip, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "support/fake_nvml"), prepend=":")
    student = write_short_sighted(patch_model, "student")
    shapes = "--line", "gate=0.5,0,0.5,1", "--zone", "right=0.6,0,1,0,1,1,0.6,1"
    with Background("run", f"{NAME}={clip}", "--loop", *shapes, "--model", student, "--port", 0) as run:
        url, address = run.wait_for_line(r"Metrics: (\S+)/metrics")[1], f"127.0.0.1:{free_port()}"
        connect(run.redis_url).xgroup_create(keys.tracks(NAME), "mine", "0", mkstream=True)
        settings = (
            (DEPLOY / "prometheus.yml").read_text().replace("127.0.0.1:9379", url.removeprefix("http://"))
        )
        Path("prometheus.yml").write_text(
            settings.replace("5s", "500ms").replace("alerts", f"{DEPLOY}/alerts")
        )

        def query(expression):
            for variable, value in (
                ("$__rate_interval", "5s"),
                ("$__interval", "2s"),
                ("$camera", json.dumps(NAME)[1:-1]),
            ):
                expression = expression.replace(variable, value)
            with contextlib.suppress(OSError):
                reply = json.loads(fetch(f"http://{address}/api/v1/query?{urlencode({'query': expression})}"))
                return [each for each in reply["data"]["result"] if each["value"][1] != "NaN"]

        boards = [json.loads(path.read_text()) for path in DEPLOY.glob("grafana/dashboards/tracklane/*.json")]
        boards = [board for board in boards if board["templating"]["list"][0]["query"] == "prometheus"]
        panels = {(board["uid"], panel["title"]): panel for board in boards for panel in board["panels"]}
        rules = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"][0]["rules"]
        with running(
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={address}",
            stderr=subprocess.DEVNULL,
        ):
            totals = panels["tracklane-counts", "Crossings in this run"]["targets"][0]["expr"]
            wait_for(lambda: [float(each["value"][1]) > 0 for each in query(totals) or ()] == [True, True])
            for board in boards:
                for target in (target for panel in board["panels"] for target in panel["targets"]):
                    wait_for(lambda expression=target["expr"]: query(expression), 20)
            for name in {name for rule in rules for name in re.findall(r"tracklane_\w+", rule["expr"])}:
                assert query(name), name
        assert len(boards) == 3 and metrics(url)["tracklane_gpu_busy_ratio", "0"] == 0.4
        subprocess.run(["promtool", "check", "metrics"], input=fetch(f"{url}/metrics"), text=True, check=True)


def test_every_alert_fires_when_it_should_and_only_then():
    camera = 'job="tracklane",camera="door"'
    workers = {f'tracklane_worker_lag_seconds{{stage="{stage}"}}': "0x40" for stage in STAGES}
    # Each series is well for 20 minutes, and then not.
    cases = {
        "Down": {'up{job="tracklane"}': "1x20 0x20"},
        "Missing": dict.fromkeys(workers, "0x19 stale"),
        "StageMissing": {'tracklane_worker_lag_seconds{stage="outputs"}': "0x5 stale _x2 0x10 stale"},
        "CameraDown": {f'tracklane_camera_state{{{camera},state="offline"}}': "0x9 1 0x9 1x20"},
        "CameraFlapping": {f"tracklane_camera_reconnects_total{{{camera}}}": "0x9 1x10 2+1x20"},
        "PictureFrozen": {
            f"tracklane_camera_frozen_seconds{{{camera}}}": "4x20 0+60x20",
            f'tracklane_camera_state{{{camera},state="online"}}': "1x40",
        },
        "CameraDegraded": {f'tracklane_camera_state{{{camera},state="degraded"}}': "0x16 1 0x2 1x4 0 1x20"},
        "StudentSuspended": {f"tracklane_student_suspended{{{camera}}}": "0x9 1x3 0x6 1x20"},
        "FramesDropped": {
            f"tracklane_frames_dropped_total{{{camera}}}": "0+9x20 200+300x20",
            f"tracklane_frames_published_total{{{camera}}}": "0+1500x40",
        },
        "FallingBehind": {'tracklane_worker_lag_seconds{job="tracklane",stage="decoder"}': "0.1x20 2x20"},
        "ConsumerLosingData": {f'tracklane_consumer_unread_ratio{{{camera},group="g"}}': "0.1x20 0.9x20"},
        "OutputFailing": {'tracklane_output_failing{output="history"}': "0x9 1 0x9 1x3 0 1x3 0 1x20"},
        "HistoryBehind": {f"tracklane_journal_age_seconds{{{camera}}}": "2x9 400 2x9 0+60x20"},
        "HistoryLosingData": {f"tracklane_journal_fill_ratio{{{camera}}}": "0.1x20 0.6x20"},
    }
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": name, "values": values} for name, values in (workers | series).items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[20m]))',
                    "eval_time": time,
                    "exp_samples": [{"labels": f'{{alertname="Tracklane{alert}"}}', "value": 1}]
                    if fires
                    else [],
                }
                for time, fires in (("20m", False), ("35m", True))
            ],
        }
        for alert, series in cases.items()
    ]
    Path("tests.yml").write_text(yaml.safe_dump({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": tests}))
    subprocess.run(["promtool", "test", "rules", "tests.yml"], check=True)
    rules = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"][0]["rules"]
    assert {rule["alert"] for rule in rules if rule["annotations"]["action"]} == {
        f"Tracklane{each}" for each in cases
    }
