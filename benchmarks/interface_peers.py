"""The short programs that a user would write in the place of `detect`, `report` and `Client`.

Each imports only what it needs, since it is timed as a whole process.
"""

import sys

_SIDE = 416
_STRIDES = 8, 16, 32


def detect(model, out, *pictures):
    """Runs YOLOX-Nano on each picture, and saves it with its boxes drawn."""
    import cv2
    import numpy as np
    import openvino

    engine = openvino.Core().compile_model(model, "CPU", {"CACHE_DIR": f"{out}.cache"})
    grid = [(x, y, step) for step in _STRIDES for y in range(_SIDE // step) for x in range(_SIDE // step)]
    cells, steps = np.hsplit(np.array(grid), [2])
    for path in pictures:
        image = cv2.imread(path)
        scale = _SIDE / max(image.shape)
        small = cv2.resize(image, None, fx=scale, fy=scale)
        padded = np.full((_SIDE, _SIDE, 3), 114, np.float32)
        padded[: small.shape[0], : small.shape[1]] = small
        rows = engine(padded.transpose(2, 0, 1)[None])[0][0]
        sizes = np.exp(rows[:, 2:4]) * steps / scale
        boxes = np.hstack([(rows[:, :2] + cells) * steps / scale - sizes / 2, sizes]).astype(int)
        for index in cv2.dnn.NMSBoxes(boxes, rows[:, 4] * rows[:, 5:].max(axis=1), 0.25, 0.45):
            cv2.rectangle(image, boxes[index], (0, 255, 0), 2)
            cv2.putText(image, str(rows[index, 5:].argmax()), boxes[index, :2], 0, 0.6, (0, 255, 0))
        cv2.imwrite(out, image)


def report(path):
    """Sums line crossings by the hour."""
    import pandas

    events = pandas.read_json(path, lines=True).query("type == 'line_crossed'")
    hours = pandas.to_datetime(events["time"], unit="s").dt.floor("h")
    events.groupby([hours, "camera", "name", "label", "direction"]).size().unstack().to_csv(sys.stdout)


def client(url, count):
    """Reads so many of one camera's messages."""
    import json

    import redis

    server, last, left = redis.Redis.from_url(url), "-", int(count)
    while left:
        entries = server.xrange("tracklane:{door}:tracks", last, count=min(left, 1000))
        for _, fields in entries:
            json.loads(fields[b"data"])
        last, left = b"(" + entries[-1][0], left - len(entries)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
