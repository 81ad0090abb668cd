"""Counts what crosses the middle of a video: python count_crossings.py VIDEO [MODEL]"""

import sys
from collections import Counter

import tracklane

video = sys.argv[1]
model = sys.argv[2] if len(sys.argv) > 2 else "yolox-nano"

totals = Counter()
for result in tracklane.track(video, model, lines={"gate": [[0.5, 0], [0.5, 1]]}):
    for event in result.events:
        if event.type == "line_crossed":
            print(f"{result.pts:.1f} s: {event.label} {event.id} went {event.direction}")
            totals[event.label, event.direction] += 1

for (label, direction), count in sorted(totals.items()):
    print(f"{label} {direction}: {count}")
