"""Describes the folder of a language model that has just been loaded."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from onnxscope.engine.graph.files import reading
from onnxscope.engine.graph.forms import read_proto
from onnxscope.engine.graph.summary import weights_of
from onnxscope.engine.graph.values import all_nodes, declared_shape, dtype_name, name_of, stored_bytes
from onnxscope.engine.inputs.cache_sizes import note_head_sizes
from onnxscope.engine.inputs.language.chat import find_chat_template
from onnxscope.engine.inputs.language.config import LanguageConfig, read_config
from onnxscope.engine.inputs.language.interface import is_step_input
from onnxscope.engine.inputs.language.parts import list_parts, partner_of
from onnxscope.engine.inputs.tokenizer import find_tokenizer
from onnxscope.engine.records.errors import ModelError, UsageError
from onnxscope.engine.records.graph import ModelInfo
from onnxscope.engine.records.language import ModelFolder, PartRole, is_cache


def with_folder(info: ModelInfo, model: ir.Model) -> ModelInfo:
    """Adds a language model's folder to its facts, and notes its head size in the model.

    A damaged file in the folder is only a warning here, because all but generating works without it.
    """
    path = Path(info.path)
    if not _is_part_of_a_language_model(path, model):
        return info
    config = LanguageConfig()
    folder = ModelFolder(None, (), has_tokenizer=find_tokenizer(path) is not None, weight_type=_weight_type(model))
    warnings = info.warnings
    try:
        config = read_config(path)
        folder = replace(
            folder,
            exporter=config.exporter,
            architecture=config.architecture,
            context_length=config.context_length,
            # Without a configuration, the files beside it are more likely other models.
            parts=list_parts(path.absolute().parent, config) if config.exporter else (),
        )
        folder = replace(folder, has_chat_template=find_chat_template(path) is not None)
    except (ModelError, UsageError) as error:
        warnings = (*warnings, str(error))
    note_head_sizes(model, config.head_size)
    folder = replace(folder, encoder_takes_only_tokens=_encoder_takes_only_tokens(path, folder, config))
    return replace(info, folder=folder, warnings=warnings)


def _is_part_of_a_language_model(path: Path, model: ir.Model) -> bool:
    inputs = {name_of(value) for value in model.graph.inputs}
    outputs = {name_of(value): value for value in model.graph.outputs}
    if any(is_cache(name_of(value), declared_shape(value)) for value in model.graph.outputs):
        return True
    if "input_ids" in inputs and "logits" in outputs:
        return len(declared_shape(outputs["logits"]) or ()) == 3
    return path.name.startswith("encoder_model")


def _encoder_takes_only_tokens(path: Path, folder: ModelFolder, config: LanguageConfig) -> bool:
    own = next((part for part in folder.parts if part.file == path.name), None)
    encoder = partner_of(own, PartRole.ENCODER, folder.parts) if own else None
    if encoder is None:
        return False
    encoder_path = path.with_name(encoder.file)
    try:
        with reading(encoder_path, ModelError) as file:
            graph = read_proto(file, encoder_path, weights=None).graph
    except ModelError:
        return False  # Generating reports what is wrong with the file.
    return all(is_step_input(value.name, config) for value in graph.input)


def _weight_type(model: ir.Model) -> str:
    for node in all_nodes(model.graph):
        if node.op_type in ("MatMulNBits", "MatMulBnb4"):
            return f"{node.attributes.get_int('bits', 4)}-bit"
    sizes: Counter[ir.DataType] = Counter()
    for tensor in weights_of(model):
        sizes[tensor.dtype] += stored_bytes(tensor)
    return dtype_name(sizes.most_common(1)[0][0]) if sizes else ""
