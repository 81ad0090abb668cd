"""The inference stage: detects objects in batches of pictures from any cameras."""
