"""The published models that `--model` knows by name."""

FASTEST_MODEL = "yolox-nano"
"""The model to suggest when a machine cannot keep up."""
