"""`tracklane train`: trains a detector on labelled images and writes its bundle. `run.py` has the steps."""
