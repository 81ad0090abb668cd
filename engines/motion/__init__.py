"""The `motion` model, which finds what moves before a fixed camera by background subtraction.

It has no network. Unlike a `Runner`, it learns each camera's background, so it runs where frames are decoded.
"""
