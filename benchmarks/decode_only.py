"""Decodes the given files on all cores and discards the frames: the least time that any run can take."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import av

files = sys.argv[1:]
cores = len(os.sched_getaffinity(0))


def decode(file):
    """Returns how many frames the file has."""
    with av.open(file) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.thread_count = max(1, cores // len(files))
        return sum(1 for _ in container.decode(stream))


with ThreadPoolExecutor(cores) as pool:
    print(sum(pool.map(decode, files)))
