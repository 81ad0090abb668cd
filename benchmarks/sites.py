"""Counts at a junction, in a doorway and from above, and with a poor detector on labelled traffic."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.peers import DATA
from tests.support import traffic
from tests.support.sites import SITES, count, video_of
from tracklane.engines import DEFAULT_MODEL

_SEEDS = range(1000, 1024)


def count_sites(data, scratch):
    models = {"DETR": DEFAULT_MODEL, "YOLOX-Nano": data / "models/yolox_nano.onnx", "motion": "motion"}
    for name, site in SITES.items():
        video = video_of(site, data, scratch)
        for model_name, model in models.items():
            found = count(site, video, model)
            cells = (
                f"{shape} {direction or 'entries'} {found.get((shape, direction), 0)} "
                f"of {site.right.get((shape, direction), 0)}"
                for shape, direction in site.right | found
            )
            print(
                f"{name:14} {model_name:11} {'exact' if found == site.right else 'WRONG':6}", ", ".join(cells)
            )


def count_traffic(data, scratch):
    vehicles = traffic.read_vehicles(data)
    rendered = traffic.render(vehicles, data, scratch / "road.mp4")
    for name, video in {"with rendered video": rendered, "from the boxes alone": None}.items():
        counts, routes = traffic.error_shares(vehicles, video, _SEEDS)
        print(f"MVI_20011 {name}: errors are {counts:.1%} of the counts and {routes:.1%} of the routes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        count_traffic(data, Path(scratch))
        count_sites(data, Path(scratch))


if __name__ == "__main__":
    main()
