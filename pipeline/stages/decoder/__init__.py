"""The decoder stage, which sends each frame's motion to the tracker and some frames' pixels to inference."""
