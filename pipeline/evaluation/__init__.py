"""Measures tracking and counting against a user's labelled video, for `tracklane eval --video`.

- `ground_truth` says which labels are scored, and `fit` checks that they are of the video.
- `classes` chooses what to track when the user does not say.
- `metrics` computes HOTA and IDF1, and `counts` compares the counts of lines and zones.
- `video` runs the pipeline and puts these together.
"""
