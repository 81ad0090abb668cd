"""What `tracklane run` adds to the stages: their processes, private Redis servers and result files."""
