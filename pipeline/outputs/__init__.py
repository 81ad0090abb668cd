"""Everything that turns results into something for people or other systems: files, reports and pictures.

A new output, such as a database, a webhook or a file format, belongs here as a module of its own. It takes
the public messages of `domain.messages`, and sends no Redis command itself. To get the messages it uses:

- `transport.subscription.Subscription`, to follow all cameras. Give it a consumer group if no message may
  be missed, and acknowledge each one once it is safely stored.
- `transport.reader.ResultReader`, to look at what Redis holds at one moment.

Its option goes in `tracklane.cli.run`, and `supervisor.launch` starts it. `tail` is the shortest example.

- `result_files` writes the JSON lines of `--out`, and `tail` feeds `tracklane tail`.
- `event_log` reads events back, and `count_report` sums them for `tracklane report`.
- `saver` runs `--save-video` and `--snapshots`, through `annotated_video` and `snapshot_folder`.
- `drawing` paints results, `stills` serves `tracklane detect`, and `mot_text` is MOTChallenge's format.
"""
