"""Import from ONNX: a graph becomes an ordinary cfg, with its weights and class names."""
