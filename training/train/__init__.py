"""`tracklane train`: from labelled images to a bundle."""
