"""Saves a video's tracks as CSV, and its busiest frame as JPEG: python table_and_picture.py VIDEO [MODEL]"""

import sys

import cv2

import tracklane

video = sys.argv[1]
model = sys.argv[2] if len(sys.argv) > 2 else "yolox-nano"

results = list(tracklane.track(video, model))

table = tracklane.to_dataframe(results)
table.to_csv("tracks.csv", index=False)
print(table.groupby("label")["id"].nunique().to_string())

busiest = max(results, key=lambda result: len(result.objects))
cv2.imwrite("busiest.jpg", cv2.cvtColor(busiest.plot(), cv2.COLOR_RGB2BGR))
