"""Runs one tracker of the `trackers` package, with its defaults, over stored detections.

The arguments are the tracker's class name, then DETECTIONS FPS TRACKS for each video. It prints the seconds
spent inside the tracker's `update`, and runs in the peers' environment.
"""

import sys
import time

import numpy as np
import supervision
import trackers


def track(tracker_class, detections_path, fps, out):
    """Tracks one video, writes MOTChallenge text to `out`, and returns the seconds spent tracking."""
    rows = np.loadtxt(detections_path, delimiter=",")
    frames, boxes, scores = rows[:, 0], rows[:, 2:6], rows[:, 6]
    tracker = tracker_class(frame_rate=float(fps))
    tracks, seconds = [], 0
    for frame in range(1, int(frames.max()) + 1):
        here = frames == frame
        detections = supervision.Detections(supervision.xywh_to_xyxy(boxes[here]), confidence=scores[here])
        began = time.perf_counter()
        tracked = tracker.update(detections)
        seconds += time.perf_counter() - began
        for track_id, box in zip(tracked.tracker_id, supervision.xyxy_to_xywh(tracked.xyxy), strict=True):
            if track_id >= 0:  # A tentative track has -1.
                tracks.append([frame, track_id + 1, *box, 1, -1, -1, -1])
    np.savetxt(out, tracks, "%g", ",")
    return seconds


def main():
    name, *arguments = sys.argv[1:]
    videos = [arguments[start : start + 3] for start in range(0, len(arguments), 3)]
    print(sum(track(getattr(trackers, name), *video) for video in videos))


if __name__ == "__main__":
    main()
