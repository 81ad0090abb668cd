"""The multi-object tracker and its compiled kernels. No I/O."""
