"""A design as an ONNX model, for services that are not in Python."""
