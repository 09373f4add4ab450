"""The backend that runs a model on ONNX Runtime, and reads its profiles."""
