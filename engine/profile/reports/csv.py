"""A profile's kernels as CSV."""

import csv
import io

from onnxscope.engine.records.profile import Profile
from onnxscope.engine.text.wording import printable

_COLUMNS = (
    "number", "name", "op", "nodes", "scope", "device", "clock", "variant", "time_ms", "p10_ms", "p90_ms",
    "flops", "bytes", "gflops", "gbps", "shapes", "fallback_reason",
)  # fmt: skip


def csv_text(profile: Profile) -> str:
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(_COLUMNS)
    for kernel in profile.kernels:
        writer.writerow(_cell(getattr(kernel, column)) for column in _COLUMNS)
    return output.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value).replace("\n", "\\n")
    # A spreadsheet would run these as formulas.
    return f"'{text}" if value.lstrip().startswith(("=", "+", "-", "@")) else text
