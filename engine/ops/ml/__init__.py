"""The operators of classical models: ai.onnx.ml, and those that scikit-learn's exporter adds.

The standard says little about most of them, so their corner cases are ONNX Runtime's, which exporters rely on.
"""

from onnxscope.engine.ops.ml import encoders, linear, preprocessing, svm, text, trees  # noqa: F401
