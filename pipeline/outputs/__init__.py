"""Everything that turns results into something for people or other systems: files, reports and pictures.

A new output, such as a database, a webhook or a file format, belongs here as a module of its own. It takes
the public messages of `domain.messages`, and sends no Redis command itself. "Adding an output" in
CONTRIBUTING.md has the steps.

- `output` is what the outputs stage needs of each destination: `history`, `evidence`, `alerts` and the files.
- `result_files` writes the JSON lines of `--out`, and `tail` feeds `tracklane tail`.
- `event_log` reads events back, and `reports` makes the tables and pages of `tracklane report`.
- `evidence` makes snapshots and clips, also for `--snapshots`, and blurs pictures.
- `saver` runs `--save-video` and `--save-mot`, through `annotated_video` and `source_frames`.
- `drawing` paints results, `stills` serves `tracklane detect`, and `mot_text` is MOTChallenge's format.
"""
