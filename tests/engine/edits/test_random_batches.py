"""Random graphs of batch 1 that move, merge and squeeze their batch in any way, held against ONNX Runtime."""

import math
import random

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from support.models import assert_same, ints, make_model, node_text, noise, on_onnxruntime
from support.passes import apply

MAX_SIZE = 2000


class Graph:
    """Grows one node at a time. No node computes along an axis of size 1, which might be the batch."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shapes = {"x": (1, 4, 6)}
        self.lines = []
        self.weights = {}
        while len(self.lines) < 9:
            x = self.random.choice(list(self.shapes)[-2:])
            make = self.random.choice([self.reshape, self.transpose, self.squeeze, self.combine, self.along_an_axis])
            make(x, self.shapes[x])

    def add(self, op, inputs, shape, **attributes):
        if math.prod(shape) > MAX_SIZE or len(shape) > 5:
            return
        names = []
        for each in inputs:
            names.append(each if isinstance(each, str) else f"w{len(self.weights)}")
            if not isinstance(each, str):
                self.weights[names[-1]] = each
        name = f"t{len(self.lines)}"
        self.lines.append(node_text(op, ", ".join(names), name, **attributes))
        self.shapes[name] = tuple(shape)

    def reshape(self, x, shape):
        left = math.prod(shape)
        sizes = []
        for _ in range(self.random.randrange(4)):
            sizes.append(self.random.choice([each for each in range(1, left + 1) if left % each == 0]))
            left //= sizes[-1]
        sizes.append(left)
        target = [
            0 if shape[at : at + 1] == (size,) and self.random.random() < 0.5 else size for at, size in enumerate(sizes)
        ]
        if self.random.random() < 0.5:
            target[self.random.randrange(len(target))] = -1
        self.add("Reshape", [x, ints(*target)], sizes)

    def transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        if len(order) > 1:
            self.add("Transpose", [x], [shape[axis] for axis in order], perm=order)

    def squeeze(self, x, shape):
        axis = self.random.randrange(len(shape) + 1)
        if 1 in shape:
            axis = self.random.choice([at for at, size in enumerate(shape) if size == 1])
            self.add("Squeeze", [x, ints(axis)], (*shape[:axis], *shape[axis + 1 :]))
        elif self.random.random() < 0.5:
            self.add("Unsqueeze", [x, ints(axis)], (*shape[:axis], 1, *shape[axis:]))
        else:
            self.add("Flatten", [x], (math.prod(shape[:axis]), math.prod(shape[axis:])), axis=axis)

    def combine(self, x, shape):
        other = self.random.choice([*self.shapes, noise(*shape), noise(*shape[-1:], 3)])
        theirs = self.shapes[other] if isinstance(other, str) else other.shape
        for op, function in self.random.sample([("Add", np.add), ("MatMul", np.matmul)], 2):
            try:
                result = function(np.zeros(shape), np.zeros(theirs))
            except ValueError:
                continue
            self.add(op, [x, other], result.shape)
            return

    def along_an_axis(self, x, shape):
        if not shape:
            return
        axis = self.random.randrange(len(shape))
        size = shape[axis]

        def resized(*sizes):
            return (*shape[:axis], *sizes, *shape[axis + 1 :])

        marks = (np.arange(len(shape)) == axis).astype(np.int64)
        nodes = [
            ("Concat", [x, noise(*resized(2))], resized(size + 2), {"axis": axis}),
            ("Slice", [x, ints(0), ints(size), ints(axis)], shape, {}),
            ("Slice", [x, ints(-1), ints(size), ints(axis)], resized(1), {}),
            ("Gather", [x, np.array(size - 1)], resized(), {"axis": axis}),
            ("Gather", [x, ints(0, size - 1)], resized(2), {"axis": axis - len(shape)}),
            ("Expand", [x, ints(2, *shape)], (2, *shape), {}),
            ("Tile", [x, 1 + marks], resized(2 * size), {}),
            ("Pad", [x, ints(*marks, *marks)], resized(size + 2), {}),
        ]
        if size > 1:
            nodes += [
                ("Softmax", [x], shape, {"axis": axis}),
                ("ReduceSum", [x, ints(axis)], resized(), {"keepdims": 0}),
                ("ReduceMean", [x], resized(1), {"axes": [axis]}),
            ]
        op, inputs, result, attributes = self.random.choice(nodes)
        self.add(op, inputs, result, **attributes)


@pytest.mark.parametrize("seed", range(20))
def test_a_batch_equals_its_single_runs(seed):
    graph = Graph(seed)
    samples = [{"x": noise(1, 4, 6, seed=each)} for each in range(3)]
    last = list(graph.shapes)[-1]
    flat = f"y = Reshape({last}, flat)"
    model = make_model(" ".join([*graph.lines, flat]), samples[0], {**graph.weights, "flat": ints(1, -1)})
    step = apply(model, "dynamic-batch")
    assert step.info.declined == ()
    edited = ir.to_proto(step.model)
    onnx.checker.check_model(edited, full_check=True)
    singles = [on_onnxruntime(model, sample)[0] for sample in samples]
    for count in (1, 3):
        batch = {"x": np.concatenate([sample["x"] for sample in samples[:count]])}
        assert_same(on_onnxruntime(edited, batch), [np.concatenate(singles[:count])], 1e-3)
