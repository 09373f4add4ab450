"""Tiny language models, written once for each test process, and ways to change a copy of one."""

import json
import shutil

import onnx

from language_models import write_folder

TEXT = "a ship and the old lamp on the hill"


class Folders:
    def __init__(self, root):
        self._root = root

    def __getitem__(self, kind):
        folder = self._root / kind
        return folder if folder.exists() else write_folder(kind, folder)

    def copy(self, kind, parent):
        return shutil.copytree(self[kind], parent / kind)


def change_json(path, change):
    content = json.loads(path.read_text(encoding="utf-8"))
    change(content)
    path.write_text(json.dumps(content), encoding="utf-8")


def change_model(path, change):
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, path)


def forbid_token(folder, token):
    """Makes a decoder-only model choose its second best wherever it would have chosen `token`."""

    def change(graph):
        (producer,) = (node for node in graph.node if "logits" in node.output)
        producer.output[0] = "raw_logits"
        size = graph.output[0].type.tensor_type.shape.dim[-1].dim_value
        bias = [-1e4 if each == token else 0 for each in range(size)]
        graph.initializer.append(onnx.helper.make_tensor("bias", onnx.TensorProto.FLOAT, [size], bias))
        graph.node.append(onnx.helper.make_node("Add", ["raw_logits", "bias"], ["logits"], name="forbid"))

    change_model(folder / "model.onnx", change)
    return folder
