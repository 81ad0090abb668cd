"""Finds where objects are too far for a model to see in the whole view, and cuts crops around them."""
