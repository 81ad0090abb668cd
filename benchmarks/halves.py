"""Cuts a labelled video in two at a keyframe, without encoding it again."""

import av


def cut(video, frames, folder):
    """Returns the first `frames` frames, the rest, and the rest's labels."""
    first, rest, labels = (
        folder / f"{video.stem}-{name}" for name in ("first.mp4", "rest.mp4", "rest.gt.txt")
    )
    for part, wanted in ((first, slice(frames)), (rest, slice(frames, None))):
        with av.open(video) as source, av.open(part, "w") as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            packets = [packet for packet in source.demux(video=0) if packet.size][wanted]
            if not packets[0].is_keyframe:
                raise SystemExit(f"Frame {frames} of {video.name} is no keyframe.")
            start = packets[0].pts
            for packet in packets:
                packet.stream, packet.pts, packet.dts = stream, packet.pts - start, packet.dts - start
                target.mux(packet)
    rows = (row.split(",", 1) for row in video.with_suffix(".gt.txt").read_text().splitlines())
    labels.write_text("".join(f"{int(frame) - frames},{row}\n" for frame, row in rows if int(frame) > frames))
    return first, rest, labels
