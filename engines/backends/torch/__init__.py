"""The PyTorch back end, for a GPU without TensorRT and as a last resort on a CPU."""
