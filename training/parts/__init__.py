"""What several detectors share. Boxes are float corners in pixels of the network's input."""
