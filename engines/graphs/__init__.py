"""Edits of ONNX graphs: their shapes, their precision, and the parts that every importer adds."""
