"""`tracklane specialise`: distils a large model, the teacher, into a small student for one fixed camera.

`run.py` has the steps.
"""
