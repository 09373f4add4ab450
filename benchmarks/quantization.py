"""Puts ONNX Runtime's quantization recipes and NNCF beside `onnxscope quantize`, on error, speed and size.

    python benchmarks/quantization.py MODEL SAMPLES --require kl=0.08 [--goal size] [--rival FILE] [--only REGEX]

SAMPLES holds `calibration` and `evaluation`, each a folder of samples or a .txt of lines. Every recipe gets the first,
and is judged on the second, on a bare session of ONNX Runtime's CPU provider with one thread. The exit status is 1 if
a rival has both less error than ours and more speed, or with `--goal size` a smaller file.
"""

import argparse
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx

from onnxscope.engine import Document, InputOptions, RunOptions
from onnxscope.engine.graph.load import load
from onnxscope.engine.inputs.samples import SampleSet
from onnxscope.engine.records.requirements import Accuracy, Requirement
from onnxscope.engine.text.quantization import describe_outcome
from onnxscope.engine.text.requirements import format_metric, parse_requirement
from onnxscope.engine.verify.requirements import AccuracyMeter

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["NNCF_CI"] = "1"

Samples = list[dict[str, np.ndarray]]
Recipe = Callable[[Path, Path, Samples], None]  # takes the model, the file to write and the calibration samples


@dataclass(frozen=True)
class Row:
    accuracy: Accuracy
    speed_up: float
    size_bytes: int


def read_samples(model: Path, source: Path) -> Samples:
    samples = SampleSet(load(model).model, model, source, InputOptions())
    return [{info.name: value for info, value in zip(feeds.infos, feeds.values, strict=True)} for _, feeds in samples]


def part_of(samples: Path, name: str) -> Path:
    return samples / name if (samples / name).is_dir() else samples / f"{name}.txt"


def prepared(model: Path, output: Path) -> Path:
    """The model beside `output`, with batch normalization folded and at an opset that has a scale for each channel."""
    from onnxruntime.quantization.shape_inference import quant_pre_process

    proto = onnx.load(model)
    version = next(each.version for each in proto.opset_import if each.domain == "")
    path = output.with_name("prepared.onnx")
    onnx.save(proto if version >= 13 else onnx.version_converter.convert_version(proto, 13), path)
    quant_pre_process(path, path, skip_symbolic_shape=True)
    return path


def ort_static(model: Path, output: Path, samples: Samples, **options: bool) -> None:
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    remaining = iter(samples)

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(remaining, None)

    quantize_static(prepared(model, output), output, Reader(), activation_type=QuantType.QUInt8, **options)


def ort_dynamic(model: Path, output: Path, _: Samples, *, unsigned: bool = False, **options: bool) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(model, output, weight_type=QuantType.QUInt8 if unsigned else QuantType.QInt8, **options)


def ort_weights(model: Path, output: Path, _: Samples, *, bits: int) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

    settings = DefaultWeightOnlyQuantConfig(block_size=32, is_symmetric=True, accuracy_level=4, bits=bits)
    quantizer = MatMulNBitsQuantizer(onnx.load(model), bits=bits, algo_config=settings)
    quantizer.process()
    if not any(node.op_type == "MatMulNBits" for node in quantizer.model.model.graph.node):
        raise ValueError("it finds nothing to quantize")
    quantizer.model.save_model_to_file(str(output))


def with_nncf(model: Path, output: Path, samples: Samples, *, transformer: bool) -> None:
    import nncf

    model_type = nncf.ModelType.TRANSFORMER if transformer else None
    dataset = nncf.Dataset(samples)
    proto = onnx.load(prepared(model, output))
    onnx.save(nncf.quantize(proto, dataset, subset_size=len(samples), model_type=model_type), output)


RIVALS: dict[str, Recipe] = {
    "ORT static": ort_static,
    "ORT static, per channel, reduce_range": partial(ort_static, per_channel=True, reduce_range=True),
    "ORT dynamic": ort_dynamic,
    "ORT dynamic, per channel, reduce_range": partial(ort_dynamic, per_channel=True, reduce_range=True),
    "ORT dynamic, per channel, uint8 weights": partial(ort_dynamic, per_channel=True, unsigned=True),
    "ORT 8-bit MatMulNBits": partial(ort_weights, bits=8),
    "ORT 4-bit MatMulNBits": partial(ort_weights, bits=4),
    "NNCF": partial(with_nncf, transformer=False),
    "NNCF for transformers": partial(with_nncf, transformer=True),
}


class Evaluation:
    """The float model with its outputs on the evaluation samples."""

    def __init__(self, model: Path, samples: Samples, requirement: Requirement, pairs: int) -> None:
        self._session = self._open(model)
        self._samples = samples
        self._requirement = requirement
        self._pairs = pairs
        self._expected = [self._run(self._session, sample) for sample in samples]

    def judge(self, path: Path) -> Row:
        session = self._open(path)
        meter = AccuracyMeter(self._requirement)
        for sample, expected in zip(self._samples, self._expected, strict=True):
            meter.add(self._run(session, sample), expected)
        samples = (self._samples[number % len(self._samples)] for number in range(self._pairs))
        ratios = [self._seconds(self._session, sample) / self._seconds(session, sample) for sample in samples]
        return Row(meter.result(), median(ratios), load(path).size_bytes)

    @staticmethod
    def _open(path: Path) -> object:
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        settings.log_severity_level = 4
        return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])

    @staticmethod
    def _run(session, sample: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, sample), strict=True))

    @staticmethod
    def _seconds(session, sample: dict[str, np.ndarray]) -> float:
        # One thread does all the work, so CPU time is its latency without what other processes took.
        start = time.process_time()
        session.run(None, sample)
        return time.process_time() - start


def search(arguments: argparse.Namespace, output: Path) -> Path:
    start = time.perf_counter()
    document = Document(arguments.model)
    samples = part_of(arguments.samples, "calibration")
    options = RunOptions(threads=1)
    result = document.quantize(
        samples, options, require=arguments.require, goal=arguments.goal, seconds=arguments.seconds
    )
    if result.best is None or not document.export(output).written:
        sys.exit(f"Nothing was written. {describe_outcome(result)}")
    print(f"{describe_outcome(result)} With the export, it took {time.perf_counter() - start:.0f} s.")
    return output


def show(name: str, row: Row, remark: str = "") -> None:
    value = format_metric(row.accuracy.requirement.metric, row.accuracy.value)
    print(f"| {name} | {value} | {row.speed_up:.2f} | {row.size_bytes / 2**20:.1f} | {remark} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a model, or a folder that holds model.onnx")
    parser.add_argument("samples", type=Path)
    parser.add_argument("--require", required=True)
    parser.add_argument("--goal", choices=["latency", "size"], default="latency")
    parser.add_argument("--seconds", type=float, default=300, help="the search's time limit")
    parser.add_argument("--pairs", type=int, default=40, help="interleaved runs of each model and the float one")
    parser.add_argument("--ours", type=Path, help="an earlier search's file, to spare the search")
    parser.add_argument("--rival", type=Path, action="append", default=[], help="a further quantized file")
    parser.add_argument("--only", default="", help="run only the recipes whose names match this pattern")
    arguments = parser.parse_args()
    if arguments.model.is_dir():
        arguments.model /= "model.onnx"
    model = arguments.model
    requirement = parse_requirement(arguments.require)
    calibration = read_samples(model, part_of(arguments.samples, "calibration"))

    with tempfile.TemporaryDirectory() as scratch:
        our_file = arguments.ours or search(arguments, Path(scratch, "ours.onnx"))
        logging.disable(logging.WARNING)
        samples = read_samples(model, part_of(arguments.samples, "evaluation"))
        evaluation = Evaluation(model, samples, requirement, arguments.pairs)
        ours = evaluation.judge(our_file)
        print(f"| Recipe | {requirement.metric} | Speed-up | MiB | |\n| --- | --- | --- | --- | --- |")
        show("onnxscope", ours)

        def beats_ours(name: str, path: Path) -> bool:
            row = evaluation.judge(path)
            is_cheaper = (
                row.speed_up > ours.speed_up if arguments.goal == "latency" else row.size_bytes < ours.size_bytes
            )
            wins = is_cheaper and row.accuracy.loss < ours.accuracy.loss
            show(name, row, "beats ours" if wins else "")
            return wins

        wins = [beats_ours(str(path), path) for path in arguments.rival]
        for name, recipe in RIVALS.items():
            if not re.search(arguments.only, name):
                continue
            output = Path(scratch, "rival.onnx")
            try:
                with open(os.devnull, "w") as quiet, redirect_stdout(quiet), redirect_stderr(quiet):
                    recipe(model, output, calibration)
                wins.append(beats_ours(name, output))
            except ImportError:
                raise
            except Exception as error:
                print(f"| {name} | | | | fails: {' '.join(str(error).split())[:120]} |", flush=True)
    sys.exit(1 if any(wins) else 0)


if __name__ == "__main__":
    main()
