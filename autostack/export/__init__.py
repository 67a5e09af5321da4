"""A student as an ONNX graph."""
