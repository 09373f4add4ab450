"""`--kernels` chooses the defaults, and the driver's quirks stay the driver's."""

from dataclasses import replace

import numpy as np
import pytest

from onnxscope.engine.document import Document
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import UsageError
from support.models import make_model, noise, save_model


def test_each_family_runs_its_own_kernels_on_one_adapter(adapter, tmp_path):
    document = Document(
        save_model(tmp_path, make_model("y = MatMul(x, w)", {"x": noise(70, 40)}, {"w": noise(40, 70)}))
    )
    (expected,) = document.run(RunOptions(backend="numpy")).values()
    variants = {}
    for family in ("auto", "hardware", "software"):
        options = RunOptions(kernels=family)
        np.testing.assert_allclose(document.run(options)["y"], expected, atol=1e-4)
        kernels = document.profile(options, runs=1).kernels
        assert all(kernel.workgroups >= 1 for kernel in kernels)
        variants[family] = [kernel.variant for kernel in kernels]
    assert variants["hardware"] != variants["software"]
    assert variants["auto"] == variants[adapter.family()]
    assert adapter.tuning_file("hardware") != adapter.tuning_file("software")
    assert document.profile(RunOptions(backend="numpy"), runs=1).kernels[0].workgroups == 0
    with pytest.raises(UsageError, match="no option 'kernels'"):
        document.run(RunOptions(backend="numpy", kernels="hardware"))


@pytest.mark.parametrize(
    ("name", "driver", "has_quirks"),
    [
        ("llvmpipe (LLVM 15.0.6, 256 bits)", "Mesa 22.3.6 (LLVM 15.0.6)", True),
        ("llvmpipe (LLVM 23.1.1, 256 bits)", "Mesa 26.2.3 (LLVM 23.1.1)", False),
        ("AMD Radeon RX 6800 (RADV NAVI21)", "Mesa 22.3.6", False),
        ("SwiftShader Device (Subzero)", "", False),
    ],
)
def test_quirks_follow_the_driver_and_not_the_family(adapter, name, driver, has_quirks):
    other = replace(adapter, info=replace(adapter.info, name=name, driver=driver))
    for family in ("hardware", "software"):
        quirks = other.capabilities(family).quirks
        assert quirks.allows_loop(10**6) != has_quirks
        assert quirks.inlines_uniforms == has_quirks
