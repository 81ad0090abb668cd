"""From a bundle's graph to a back end's engine."""
