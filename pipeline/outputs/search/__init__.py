"""`tracklane find`, which ranks a history's tracks by how much they look like something.

- `results` has what a search is asked, and what it gives.
- `finding` searches for a vector or a stored track, and `by_picture` for a picture.
- `ranking` is the search of one space, `stored` looks up single tracks, and `saving` saves their pictures.
"""
