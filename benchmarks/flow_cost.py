"""Measures the CPU time of optical flow on frames as NVDEC returns them: small, NV12 and without vectors."""

import argparse
import time
from dataclasses import replace

import av
import cv2

from tracklane.pipeline.video.motion import MotionMeter
from tracklane.pipeline.video.recording import Recording

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("video")
cv2.setNumThreads(0)
video = parser.parse_args().video
for width, height in ((416, 234), (672, 384)):
    frames = []
    for frame in Recording(video):
        small = av.VideoFrame.from_ndarray(frame.image.reformat(width, height, "nv12").to_ndarray(), "nv12")
        frames.append(replace(frame, decoded=frame.decoded._replace(image=small)))
    meter, began = MotionMeter(), time.process_time()
    for frame in frames:
        meter.measure(frame)
    print(f"{height}x{width}: {1000 * (time.process_time() - began) / len(frames):.2f} ms a frame")
