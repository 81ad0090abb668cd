"""Notices that a camera's scene is still, and then skips as much of its decoding as is safe."""
