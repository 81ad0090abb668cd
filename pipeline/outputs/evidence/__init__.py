"""Snapshots and clips of events.

- `output` is the outputs stage's entry, and runs a `camera_evidence` for each camera that it holds.
- A `job_queue` decides when an event's file can be made, and `file_queues` make each kind from `footage`.
- `pictures` decodes, `mp4` copies packets into a file, and `blur` hides classes, also for `previews`.
- `samples` makes one of each on request, to try a camera's settings.
- `paths` names the files, and `store` keeps them within their limits.
"""
