"""Whether each backend generates the expected tokens: python benchmarks/generation.py FOLDER...

Beside each folder NAME lies NAME.json, with a `prompt` and the greedy `token_ids` that the model's own framework
generates from it. The exit status is 1 if any token differs.
"""

import argparse
import json
import sys
from pathlib import Path

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.text.wording import format_bytes

BACKENDS = ("numpy", "onnxruntime", "wgpu")


def check(folder: Path, backends: list[str], passes: str) -> bool:
    """Prints a row for each backend, and returns whether all gave the expected tokens."""
    reference = json.loads(folder.with_name(f"{folder.name}.json").read_text(encoding="utf-8"))
    expected = tuple(reference["token_ids"])
    document = Document(folder)
    document.optimize(passes, verify=False)
    all_agree = True
    for backend in backends:
        result = document.generate(
            RunOptions(backend=backend), prompt=reference["prompt"], tokens=len(expected), runs=1
        )
        pairs = enumerate(zip(result.token_ids, expected, strict=False))
        agreeing = next((index for index, (token, wanted) in pairs if token != wanted), len(result.token_ids))
        all_agree &= result.token_ids == expected
        moved = result.transfer_bytes_per_token
        cells = (
            folder.name,
            backend,
            f"{agreeing} of {len(expected)}",
            format_bytes(result.memory.peak_bytes),
            "" if result.plans_created is None else str(result.plans_created),
            "" if moved is None else format_bytes(moved),
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    return all_agree


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", default="none", help="The passes to apply first.")
    parser.add_argument("--backend", action="append", choices=BACKENDS, help="Only this backend. Repeatable.")
    parser.add_argument("folders", nargs="+", type=Path)
    arguments = parser.parse_args()
    print("| Model | Backend | Tokens that agree | Peak memory | Plans while decoding | Moved per token |")
    print("| --- | --- |" + " ---: |" * 4)
    verdicts = [check(each, arguments.backend or list(BACKENDS), arguments.passes) for each in arguments.folders]
    sys.exit(0 if all(verdicts) else 1)
