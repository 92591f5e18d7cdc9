"""Write a checkpoint as an ONNX model, and check it."""
