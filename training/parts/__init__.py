"""The building blocks that several detectors share.

Throughout this package and `training.detectors`, unless a docstring says otherwise:

- Images are uint8 RGB, (batch, height, width, 3).
- Feature maps are floats, (batch, channels, rows, columns). A list of them starts with the finest.
- A map's stride is the number of input pixels from one of its cells to the next.
- Boxes are float32, (..., 4): left, top, right and bottom, in pixels of the network's input.
- Class numbers and indices are int64, and masks are bool.
- K is the number of classes, without background.

The names of a module's layers are the keys of its stored weights, so they cannot be changed.
"""
