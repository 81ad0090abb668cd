"""The multi-object tracker and its compiled kernels. It does no I/O. Start reading at `algorithm`."""
