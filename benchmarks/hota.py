"""Prints the HOTA of each NAME.jsonl against one MOTChallenge label file. Runs in the peers' environment."""

import contextlib
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import trackeval


def as_mot_text(messages):
    """TrackEval indexes an array by ID, so IDs are renumbered from 1. Objects without one are not tracks."""
    numbers, rows = {}, []
    for message in messages:
        for item in message["objects"]:
            if item["id"] is not None:
                left, top, right, bottom = item["box"]
                number = numbers.setdefault(item["id"], len(numbers) + 1)
                rows.append(
                    f"{message['frame'] + 1},{number},{left},{top},{right - left},{bottom - top},1,-1,-1,-1"
                )
    return "\n".join(rows)


def hota(labels, messages):
    # MOT16 and later have nine columns, and distractor classes that TrackEval must discount.
    has_classes = labels.read_text().partition("\n")[0].count(",") == 8
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
        folder = Path(name)
        (folder / "tracker/data").mkdir(parents=True)
        (folder / "tracker/data/video.txt").write_text(as_mot_text(messages))
        shutil.copy(labels, folder / "labels.txt")
        dataset = trackeval.datasets.MotChallenge2DBox(
            {
                "GT_FOLDER": name,
                "GT_LOC_FORMAT": "{gt_folder}/labels.txt",
                "TRACKERS_FOLDER": name,
                "TRACKERS_TO_EVAL": ["tracker"],
                "BENCHMARK": "MOT16" if has_classes else "MOT15",
                "SEQ_INFO": {"video": len(messages)},
                "SKIP_SPLIT_FOL": True,
            }
        )
        data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("tracker", "video"), "pedestrian")
        return 100 * float(trackeval.metrics.HOTA().eval_sequence(data)["HOTA"].mean())


if __name__ == "__main__":
    labels, *results = map(Path, sys.argv[1:])
    print(
        json.dumps([hota(labels, list(map(json.loads, path.read_text().splitlines()))) for path in results])
    )
