"""Times a live camera's alerts, and then takes their webhook down. Exits 1 if one never arrives.

Halfway through the outage, the outputs worker is killed too.
"""

import argparse
import json
import statistics
import sys
import time

import yaml

from benchmarks.rig import patch_rig
from tests.support.commands import Background
from tests.support.servers import wait_for
from tests.support.webhooks import Webhook
from tracklane.pipeline.domain.stream_ids import StreamId
from tracklane.pipeline.transport.connection import connect
from tracklane.pipeline.transport.reader import ResultReader, Topic

CATCH_UP_SECONDS = 120


def published(client):
    """When Redis got each of the camera's events, by its ID."""
    entries = ResultReader(client).forwards(Topic.EVENTS.stream("door"))
    return {json.loads(each.data)["event_id"]: StreamId.parse(each.id).seconds for each in entries}


def time_alerts(client, webhook, seconds):
    wait_for(lambda: webhook.requests, 120)
    time.sleep(seconds)
    arrivals = [(json.loads(each.body), each.time) for each in list(webhook.requests)]
    times = published(client)
    for since, delays in (
        ("its publication", [arrived - times[event["event_id"]] for event, arrived in arrivals]),
        ("its frame's arrival", [arrived - event["time"] for event, arrived in arrivals if "id" in event]),
    ):
        median, worst = 1000 * statistics.median(delays), 1000 * max(delays)
        print(f"From {since} to the webhook: median {median:.0f} ms, worst {worst:.0f} ms, of {len(delays)}")


def count_missing(client, webhook, run, seconds):
    webhook.stop()
    time.sleep(seconds / 2)
    run.stage("outputs").kill()
    time.sleep(seconds / 2)
    expected, began = published(client).keys(), time.monotonic()

    def missing():
        return len(expected - {event["event_id"] for event in webhook.events})

    backlog = missing()
    webhook.start()
    while missing() and time.monotonic() - began < CATCH_UP_SECONDS:
        time.sleep(0.1)
    arrived = [event["event_id"] for event in webhook.events]
    print(
        f"After an outage of {seconds:.0f} s, {backlog - missing()} of {backlog} alerts arrived within "
        f"{time.monotonic() - began:.1f} s, and {len(arrived) - len(set(arrived))} came twice"
    )
    return missing()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="for how long alerts are timed")
    parser.add_argument("--outage", type=float, default=20, help="for how many seconds the webhook is down")
    arguments = parser.parse_args()
    with patch_rig() as (folder, model, clip), Webhook() as webhook:
        camera = {"source": str(clip), "loop": True, "lines": {"middle": [[0.5, 0], [0.5, 1]]}}
        config = folder / "alerts.yaml"
        config.write_text(
            yaml.safe_dump({"cameras": {"door": camera}, "alerts": {"all": {"to": webhook.url}}})
        )
        with Background("run", "--config", config, "--model", model, "--state-dir", folder / "state") as run:
            client = connect(run.redis_url)
            time_alerts(client, webhook, arguments.seconds)
            missing = count_missing(client, webhook, run, arguments.outage)
    sys.exit(bool(missing))


if __name__ == "__main__":
    main()
