"""Whether the wrong node is found: python benchmarks/wrong_node.py [--faults N] [--seed N] MODEL...

Each MODEL is an ONNX file, with inputs.npz beside it unless the inputs can be generated. MODEL@NAME=1x3x64x64 generates
them at that shape, and MODEL@FILE.npz reads that file.

The faults are planted in a wrapper around ONNX Runtime's CPU provider, at nodes that the seed draws, in any subgraph
that runs. Every second one lies in a fused group, which is a node with the one or two element-wise nodes that alone
read it, and vanishes when a tensor inside the group is an output. A fault that leaves the model's outputs within the
tolerance is drawn again. The reference alternates between NumPy and the CPU provider without optimizations.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from onnxscope.engine import Document, InputOptions, RunOptions
from onnxscope.engine.backends.selection import BACKENDS
from onnxscope.engine.graph.protos import nodes_in
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.precompute import precompute
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.text.parsing import parse_shape
from onnxscope.engine.verify.metrics import compare_all, default_tolerance

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.planting import Plant, PlantedBackend, planted

EFFECTS = {"scale": (0.02, 0.1, 0.5), "offset": (0.02, 0.2), "clip": (0.3, 0.7), "ripple": (0.02, 0.2), "nan": (0,)}
REFERENCES = ("numpy", "numpy", "cpu", "cpu")
MAX_REDUCED_NODES = 5
SECONDS = 1800


def open_model(argument: str) -> Document:
    path, _, inputs = argument.partition("@")
    document = Document(path)
    name, has_shape, shape = inputs.partition("=")
    file = Path(inputs or Path(path).with_name("inputs.npz"))
    if has_shape:
        document.set_inputs(InputOptions(shapes={name: parse_shape(shape)}))
    elif inputs or file.exists():
        document.set_inputs(InputOptions(sources=(str(file),)))
    return document


def float_calls(program: Program, feeds: Feeds) -> list[Call]:
    """The calls that run on these inputs, depend on them, and give one float32 tensor."""
    found: dict[Call, None] = {}

    class Watching(Interpreter):
        def evaluate(self, call, scope):
            results = super().evaluate(call, scope)
            is_float = isinstance(results[0], np.ndarray) and results[0].dtype == np.float32
            if len(results) == 1 and is_float and not call.bodies:
                found[call] = None
            return results

    Watching(feeds.seed).run(precompute(program), feeds.values)
    return list(found)


def followers(call: Call, program: Program) -> list[str]:
    """The element-wise nodes, up to two, that a runtime could fuse into this one."""
    graphs = [program, *(body for each in program.all_calls() for body in each.bodies)]
    outputs = {name for graph in graphs for name in graph.outputs}
    chain: list[str] = []
    if call.operator.has(Trait.DATA_MOVEMENT) or call.operator.kind is Kind.CAST:
        return chain
    while len(chain) < 2 and call.outputs[0] not in outputs:
        readers = [each for each in program.all_calls() if call.outputs[0] in each.inputs]
        if len(readers) != 1 or not (
            readers[0].operator.has(Trait.ELEMENTWISE) or readers[0].op == "BatchNormalization"
        ):
            break
        (call,) = readers
        chain.append(call.name)
    return chain


def plants_that_show(document: Document, generator: random.Random) -> Iterator[Plant]:
    context = document._workspace.at()
    program = context.step.program
    calls = float_calls(program, context.feeds())
    fusable = [(call, chain) for call in calls if (chain := followers(call, program))]
    tolerance = default_tolerance(program, context.feeds().values)
    right = document.run(planted())
    is_fused = False
    while True:
        call, chain = generator.choice(fusable) if is_fused else (generator.choice(calls), [])
        effect = generator.choice(sorted(EFFECTS))
        plant = Plant(call.name, effect, generator.choice(EFFECTS[effect]), tuple(chain[: generator.randint(1, 2)]))
        if not all(each.passed for each in compare_all(document.run(planted(plant)), right, tolerance)):
            is_fused = not is_fused
            yield plant


def try_plant(document: Document, plant: Plant, reference: str, totals: Counter[str]) -> str:
    result = document.verify(planted(plant), reference=reference, seconds=SECONDS)
    first = result.faults[0] if result.faults else None
    with tempfile.TemporaryDirectory() as folder:
        reduction = document.reduce(folder, planted(plant), reference=reference, seconds=SECONDS)
        left = [node.name for node in nodes_in(onnx.load(f"{folder}/model.onnx"))] if reduction.written else []
    is_first = first is not None and first.node == plant.node
    totals.update(
        faults=1,
        fused=bool(plant.fused_with),
        inside=bool(first and first.inside),
        first=is_first,
        others=max(len(result.faults) - 1, 0),
        reduced=plant.node in left and len(left) <= MAX_REDUCED_NODES,
    )
    totals["largest"] = max(totals["largest"], len(left))
    found = f"{first.cause}{'' if is_first else ' at ' + first.node}" if first else result.note
    found += "".join(f", then {other.cause} at {other.node} ({other.error:.1e})" for other in result.faults[1:])
    group = f", fused with {len(plant.fused_with)}" if plant.fused_with else ""
    outcome = "first" if is_first else "MISSED"
    return (
        f"{outcome}: {plant.node}, {plant.effect} {plant.size}{group}, against {reference}: {found}; {len(left)} left"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--faults", type=int, default=8, help="for each model")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    BACKENDS["planted"] = PlantedBackend
    totals: Counter[str] = Counter()
    for argument in arguments.models:
        document = open_model(argument)
        print(f"{argument}: {document.info.nodes:,} nodes", flush=True)
        for reference in sorted(set(REFERENCES)):
            sound = document.verify(RunOptions(backend="onnxruntime"), reference=reference)
            totals.update(sound=1, alarms=sound.verdict != "passed" or bool(sound.culprits))
            print(f"  sound, against {reference}: {sound.verdict}, error {sound.error:.1e}", flush=True)
        # A model gets the same faults whichever others are given.
        generator = random.Random(f"{arguments.seed} {document.info.sha256}")
        for number, plant in zip(range(arguments.faults), plants_that_show(document, generator), strict=False):
            print(f"  {try_plant(document, plant, REFERENCES[number % len(REFERENCES)], totals)}", flush=True)
    print(f"{totals['faults']} faults, {totals['fused']} in fused groups, {totals['inside']} found in subgraphs")
    print(f"Ranked first: {totals['first']}. Other nodes blamed as well: {totals['others']}")
    print(f"Reduced to at most {MAX_REDUCED_NODES} nodes: {totals['reduced']}. The largest has {totals['largest']}")
    print(f"Alarms on sound models: {totals['alarms']} of {totals['sound']} checks")


if __name__ == "__main__":
    main()
