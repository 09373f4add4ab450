"""Declares the operators that the engine has no function for. ONNX's function bodies or onnx.reference run them.

Their FLOPs are only an estimate, of one for each element.
"""

from functools import partial

from onnxscope.engine.ops.operators import declare, per_element
from onnxscope.engine.records.operators import Kind

_standard = partial(declare, cost=per_element(1))
_standard("GroupedMatMul", kind=Kind.MATMUL)
_standard("CausalConvWithState", "DeformConv", kind=Kind.CONVOLUTION)
_standard("LinearAttention", kind=Kind.ATTENTION)
_standard("MeanVarianceNormalization", kind=Kind.NORMALIZATION)
_standard("GeGLU", "SwiGLU", kind=Kind.ACTIVATION)
_standard("MaxRoiPool", "MaxUnpool", kind=Kind.POOLING)
_standard("LogCumSumExp", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", kind=Kind.REDUCTION)
_standard("CenterCropPad", "Col2Im", "ReverseSequence", kind=Kind.LAYOUT)
_standard("TensorScatter", "Unique", kind=Kind.INDEXING)
_standard("DequantizePacked", "Pack", "Unpack", kind=Kind.CAST)
_standard("AffineGrid", "BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", kind=Kind.CREATION)
_standard("Det", "ImageDecoder", kind=Kind.OTHER)
_standard("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer", kind=Kind.OTHER)

_classical_ml = partial(_standard, domain="ai.onnx.ml")
_classical_ml("LinearClassifier", "LinearRegressor", kind=Kind.MATMUL)
_classical_ml("Normalizer", kind=Kind.NORMALIZATION)
_classical_ml("Binarizer", "Imputer", "Scaler", kind=Kind.ELEMENTWISE)
_classical_ml("FeatureVectorizer", kind=Kind.LAYOUT)
_classical_ml("ArrayFeatureExtractor", "CategoryMapper", "LabelEncoder", "OneHotEncoder", kind=Kind.INDEXING)
_classical_ml("CastMap", "DictVectorizer", "ZipMap", kind=Kind.OTHER)
_classical_ml("SVMClassifier", "SVMRegressor", kind=Kind.OTHER)
_classical_ml("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", kind=Kind.OTHER)

_standard("FlexAttention", domain="ai.onnx.preview", kind=Kind.ATTENTION)
_standard("Adagrad", "Adam", "Gradient", "Momentum", domain="ai.onnx.preview.training", kind=Kind.OTHER)
