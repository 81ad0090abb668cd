"""Prints the HOTA and IDF1 of pairs of LABELS RESULTS as JSON: for each pair, and last for all combined.

Labels are MOTChallenge text. Results are that too, or a NAME.jsonl that `tracklane run` wrote. It runs in the
peers' environment, so that the published figures come from TrackEval, the reference implementation.
"""

import contextlib
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import trackeval

METRICS = {"HOTA": trackeval.metrics.HOTA(), "IDF1": trackeval.metrics.Identity({"PRINT_CONFIG": False})}


def as_mot_text(results):
    """Returns a file of results as MOTChallenge text, without the objects that have no ID."""
    if results.suffix != ".jsonl":
        return results.read_text()
    numbers, rows = {}, []
    for message in map(json.loads, results.read_text().splitlines()):
        for item in message["objects"]:
            if item["id"] is not None:
                left, top, right, bottom = item["box"]
                # TrackEval indexes an array by ID, so IDs are renumbered from 1.
                number = numbers.setdefault(item["id"], len(numbers) + 1)
                rows.append(
                    f"{message['frame'] + 1},{number},{left},{top},{right - left},{bottom - top},1,-1,-1,-1"
                )
    return "\n".join(rows)


def evaluate(labels, results):
    """Returns TrackEval's raw results for one video, by metric."""
    truth = labels.read_text().splitlines()
    found = as_mot_text(results)
    frames = max(int(row.partition(",")[0]) for row in truth + found.splitlines())
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
        folder = Path(name)
        (folder / "tracker/data").mkdir(parents=True)
        (folder / "tracker/data/video.txt").write_text(found)
        shutil.copy(labels, folder / "labels.txt")
        dataset = trackeval.datasets.MotChallenge2DBox(
            {
                "GT_FOLDER": name,
                "GT_LOC_FORMAT": "{gt_folder}/labels.txt",
                "TRACKERS_FOLDER": name,
                "TRACKERS_TO_EVAL": ["tracker"],
                # MOT16 and later have nine columns, and distractor classes that TrackEval must discount.
                "BENCHMARK": "MOT16" if truth[0].count(",") == 8 else "MOT15",
                "SEQ_INFO": {"video": frames},
                "SKIP_SPLIT_FOL": True,
            }
        )
        data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("tracker", "video"), "pedestrian")
        return {name: metric.eval_sequence(data) for name, metric in METRICS.items()}


def main():
    paths = list(map(Path, sys.argv[1:]))
    videos = list(map(evaluate, paths[::2], paths[1::2]))
    combined = {
        name: metric.combine_sequences({number: scores[name] for number, scores in enumerate(videos)})
        for name, metric in METRICS.items()
    }
    figures = [{name: 100 * scores[name][name].mean() for name in METRICS} for scores in [*videos, combined]]
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
