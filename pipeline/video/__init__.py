"""Opens and decodes video, measures its motion, and chooses the frames to detect. It never uses Redis.

There are two ways to get `frames.Frame`s:

- `recording.Recording` reads every frame of the files that `clips` lists.
- `live.LiveStream` decodes the packets that a `receiver.Receiver` gets from its `connection`s, and drops
  frames rather than fall behind. `network` reaches the cameras, and `looping` lets files stand in for one.

For each frame, `motion.MotionMeter` then measures how the picture moved, and `schedule.DetectionSchedule`
says whether the detector should see it.
"""
