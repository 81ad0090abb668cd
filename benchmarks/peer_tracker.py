"""Runs a tracker of the `trackers` package with its defaults.

Takes its name, then DETECTIONS FPS TRACKS for each video.
Prints the seconds spent inside its `update`. Runs in the peers' environment.
"""

import sys
import time

import numpy as np
import supervision
import trackers


def track(kind, detections, fps, out):
    rows, found, seconds = np.loadtxt(detections, delimiter=","), [], 0
    tracker = kind(frame_rate=float(fps))
    for frame in range(1, int(rows[:, 0].max()) + 1):
        here = rows[rows[:, 0] == frame]
        given = supervision.Detections(supervision.xywh_to_xyxy(here[:, 2:6]), confidence=here[:, 6])
        began = time.perf_counter()
        tracked = tracker.update(given)
        seconds += time.perf_counter() - began
        for identity, box in zip(tracked.tracker_id, supervision.xyxy_to_xywh(tracked.xyxy), strict=True):
            if identity >= 0:
                found.append([frame, identity + 1, *box, 1, -1, -1, -1])
    np.savetxt(out, found, "%g", ",")
    return seconds


name, *rest = sys.argv[1:]
print(sum(track(getattr(trackers, name), *rest[start : start + 3]) for start in range(0, len(rest), 3)))
