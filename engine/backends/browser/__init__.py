"""The browser backend: onnxruntime-web in a page that a local server drives."""
