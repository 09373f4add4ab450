"""The backend that runs onnxscope's own kernels on a WebGPU adapter."""
