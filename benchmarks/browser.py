"""Checks the browser backend on real models: are the outputs right, and does the GPU's time land on original nodes?

    python benchmarks/browser.py [--ort-web DIR] [--provider NAME] [--visible] [FOLDER...]

It runs the project's samples, and each folder's model.onnx on its inputs.npz. It exits with 1 if a target is missed.
A sample that the adapter cannot run, as for want of float16, is listed with the cause. A folder's model must run.
"""

import argparse
import sys
from pathlib import Path

from onnxscope.engine import Document, InputOptions, RunOptions, UnsupportedError
from onnxscope.engine.backends.scope import request_scope
from onnxscope.engine.graph.values import Array
from onnxscope.engine.records.profile import INSERTED, Profile
from onnxscope.engine.verify.metrics import FLOAT32_TOLERANCE, compare_all
from onnxscope.resources import SAMPLES

# For float32. A model with float16 or int8 rounds differently once it is fused, and is held to what `verify` allows.
TOLERANCE = 1e-4
MIN_SHARE_PLACED = 0.95
# ONNX Runtime's own CPU provider gives the right outputs, since our engine is no oracle.
REFERENCE = RunOptions(backend="onnxruntime", level="none")


def check_outputs(document: Document, outputs: dict[str, Array]) -> bool:
    allowed = max(each.tolerance for each in document.verify(REFERENCE).outputs)
    tolerance = allowed if allowed > FLOAT32_TOLERANCE else TOLERANCE
    errors = compare_all(outputs, document.run(REFERENCE), tolerance)
    are_right = all(each.passed for each in errors)
    error = max(each.error for each in errors)
    print(f"  outputs {'right' if are_right else 'WRONG'}, with an error of {error:.1e} of {tolerance:g} allowed")
    return are_right


def check_attribution(profile: Profile) -> bool:
    """A kernel with only a launch time is a miss too, since its GPU time would be in neither sum."""
    on_gpu = [kernel for kernel in profile.kernels if kernel.clock == "gpu"]
    inserted_ms = sum(kernel.time_ms for kernel in on_gpu if kernel.variant == INSERTED)
    others_ms = sum(kernel.time_ms for kernel in on_gpu if kernel.variant != INSERTED)
    if not others_ms:
        print("  MISSED: there are no GPU times")
        return False
    share = sum(kernel.time_ms for kernel in on_gpu if kernel.nodes) / others_ms
    untimed = sum(not kernel.is_timed for kernel in profile.kernels)
    is_met = share >= MIN_SHARE_PLACED and not untimed
    print(f"  {'' if is_met else 'MISSED: '}{share:.1%} of the GPU time on original nodes, inserted kernels aside")
    print(f"  inserted kernels take {inserted_ms / (inserted_ms + others_ms):.1%} of all GPU time")
    print(f"  {len(profile.kernels)} kernels, {untimed} of them with launch times only")
    return is_met


def check_profile(document: Document, options: RunOptions, runs: int, lists_kernels: bool) -> bool:
    profile = document.profile(options, runs=runs, warmup=0)
    print(f"  {profile.runtime}")
    is_placed = options.provider != "webgpu" or check_attribution(profile)
    if lists_kernels:
        for kernel in profile.kernels:
            print(f"  {kernel.time_ms:9.3f} ms  {kernel.op} ({kernel.variant}): {', '.join(kernel.nodes)}")
    return is_placed


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--ort-web")
    parser.add_argument("--provider", default="webgpu")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--visible", action="store_true", help="use the default browser")
    parser.add_argument("--kernels", action="store_true", help="list each kernel with its nodes")
    parser.add_argument("--no-samples", action="store_true")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    options = RunOptions(
        backend="browser", provider=arguments.provider, ort_web=arguments.ort_web, headless=not arguments.visible
    )
    models = [] if arguments.no_samples else [(each.path.stem, each.path, ()) for each in SAMPLES]
    models += [(each.name, each / "model.onnx", (str(each / "inputs.npz"),)) for each in arguments.folders]
    outcomes = []
    with request_scope():
        for name, path, sources in models:
            print(name, flush=True)
            document = Document(path)
            document.set_inputs(InputOptions(sources=sources))
            try:
                outputs = document.run(options)
            except UnsupportedError as error:
                print(f"  cannot run: {error}")
                if path.parent in arguments.folders:
                    outcomes.append(False)
                continue
            outcomes.append(check_outputs(document, outputs))
            outcomes.append(check_profile(document, options, arguments.runs, arguments.kernels))
    return 0 if outcomes and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
