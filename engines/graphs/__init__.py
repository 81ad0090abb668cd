"""Work on ONNX graphs: exporting them, editing their shapes and precision, and running them in torch."""
