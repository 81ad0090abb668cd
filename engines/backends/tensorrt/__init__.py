"""The fastest GPU back end, on TensorRT."""
