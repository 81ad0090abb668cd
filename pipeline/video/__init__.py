"""Opening and decoding video, measuring its motion, and choosing the frames to detect. No Redis."""
