"""Makes the batch of each model dynamic, and checks the written file on ONNX Runtime.

A batch of 2, 3 and 5 different samples must equal the source's single runs there. The exit status is 1 if any model is
not proven, or does not hold. export_at_batch_one.py makes models for it.

    python benchmarks/dynamic_batch.py FOLDER/*.onnx
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

from onnxscope.engine import Document

BATCH_SIZES = (1, 2, 3, 5)
DYNAMIC_SIZE = 32
TOLERANCE = 1e-4


def sample_for(session: onnxruntime.InferenceSession, random: np.random.Generator) -> dict[str, np.ndarray]:
    """One sample. Token ids are below 100, and each mask has a padding of its own."""
    sample = {}
    for each in session.get_inputs():
        shape = (1, *(size if isinstance(size, int) else DYNAMIC_SIZE for size in each.shape[1:]))
        if "mask" in each.name:
            sample[each.name] = (np.arange(shape[1]) < random.integers(2, shape[1] + 1)).astype(np.int64)[None]
        elif each.type == "tensor(int64)":
            sample[each.name] = random.integers(0, 2 if "type" in each.name else 100, shape)
        else:
            sample[each.name] = random.standard_normal(shape, np.float32)
    return sample


def error_on_onnxruntime(source: Path, edited: Path) -> float:
    """The largest difference over the largest magnitude, of all outputs at all batch sizes."""
    single = onnxruntime.InferenceSession(source)
    batched = onnxruntime.InferenceSession(edited)
    random = np.random.default_rng(0)
    samples = [sample_for(single, random) for _ in range(max(BATCH_SIZES))]
    results = [single.run(None, sample) for sample in samples]
    errors = []
    for size in BATCH_SIZES:
        batch = {name: np.concatenate([sample[name] for sample in samples[:size]]) for name in samples[0]}
        for at, got in enumerate(batched.run(None, batch)):
            expected = np.concatenate([result[at] for result in results[:size]])
            errors.append(
                np.abs(got - expected).max() / np.abs(expected).max() if got.shape == expected.shape else np.inf
            )
    return float(np.max(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="+")
    print(
        "| Model | Nodes before | Nodes after | Verdict | Error on ONNX Runtime |\n| --- | ---: | ---: | --- | ---: |"
    )
    failures = 0
    for source in parser.parse_args().models:
        document = Document(source)
        step = document.apply("dynamic-batch")
        verification = document.verify()
        with tempfile.TemporaryDirectory() as folder:
            edited = Path(folder) / "model.onnx"
            document.export(edited, verify=False)
            error = error_on_onnxruntime(source, edited) if verification.verdict == "passed" else np.nan
        verdict = verification.verdict if verification.verdict == "passed" else verification.note
        print(f"| {source.stem} | {step.nodes_before} | {step.nodes_after} | {verdict} | {error:.1e} |", flush=True)
        failures += not error <= TOLERANCE
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
