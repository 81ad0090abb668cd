"""`tracklane specialise`: a small model for one camera, taught by a large one."""
