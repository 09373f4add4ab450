"""Compiles the shaders for a Radeon RX 6800 with Mesa's RADV, and reads spills, registers and the GEMM's loop."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from portability.amd_compiler import HEADING
from portability.workbench import CannotCheck, Workbench, require_file, run

# For 16 multiply-adds, in the loop of a float32 MatMul that takes workgroup tiles.
MAX_INSTRUCTIONS = 26

_DRIVER = Path("/usr/share/vulkan/icd.d/radeon_icd.x86_64.json")
_COMPILER = (sys.executable, "-m", "portability.amd_compiler")
_MULTIPLY_ADD = re.compile(r"v_(fma|fmac|mac|mad|fma_mix)_f32")
# This variant keeps whole rows in variables, and is offered only with the defaults for software adapters.
_NOT_FOR_CARDS = "flash_attention_registers-"
_TILED_GEMM = re.compile(r"(matmul|conv).*-workgroup-tiles")


@dataclass(frozen=True)
class Compiled:
    """What the driver reports about one shader."""

    name: str
    report: str

    def statistic(self, label: str) -> int:
        found = re.search(rf"^{label}: (\d+)$", self.report, re.MULTILINE)
        if found is None:
            raise CannotCheck(f"The driver did not report '{label}' for {self.name}.")
        return int(found[1])

    @property
    def spills(self) -> bool:
        return any(self.statistic(label) for label in ("Spilled SGPRs", "Spilled VGPRs", "Scratch size"))

    def loops(self) -> Iterator[list[str]]:
        """The instructions of each loop: from a label to a later branch back to it."""
        instructions: list[str] = []
        labels: dict[str, int] = {}
        for line in self.report.partition("\ndisasm:")[2].splitlines():
            if line.startswith("BB"):
                labels[line.rstrip(":")] = len(instructions)
            elif line.startswith("\t"):
                operation, *operands = line.split()
                # The driver prints a run of equal instructions as one, and then their number.
                if repeats := re.search(r"then repeated (\d+) times", line):
                    instructions += instructions[-1:] * int(repeats[1])
                    continue
                instructions.append(operation)
                if "branch" in operation and operands[0] in labels:
                    yield instructions[labels[operands[0]] :]

    def instructions_per_16(self) -> float:
        """The instructions for 16 multiply-adds, in the loop that has the most of them. Loads and barriers count."""
        counts = [(sum(bool(_MULTIPLY_ADD.match(each)) for each in loop), len(loop)) for loop in self.loops()]
        multiply_adds, length = max(counts, default=(0, 0))
        if not multiply_adds:
            raise CannotCheck(f"No loop of multiply-adds was found in {self.name}.")
        return 16 * length / multiply_adds


def check(bench: Workbench) -> list[str]:
    planted = bench.subfolder("amd") / "spilling.wgsl"
    planted.write_text(_spilling_shader())
    shaders = bench.shaders()
    dumps = {"MESA_SPIRV_DUMP_PATH": str(bench.subfolder("spirv", empty=True))}
    run([*_COMPILER, "spirv", planted, *shaders], {**bench.on_new_mesa(), **dumps})
    spilling, *compiled = _compile([planted, *shaders], "shaderstats")
    if not spilling.spills:
        raise CannotCheck("No spill was reported for a shader with more live values than registers.")
    print("A shader with more live values than registers spills, as it must.")
    for each in compiled:
        if each.spills and each.name.startswith(_NOT_FOR_CARDS):
            print(f"{each.name} spills, but a card never takes it.")
    compiled = [each for each in compiled if not each.name.startswith(_NOT_FOR_CARDS)]
    hungriest = max(compiled, key=lambda each: each.statistic("VGPRs"))
    print(f"Of {len(compiled)} shaders, {hungriest.name} takes the most registers: {hungriest.statistic('VGPRs')}.")
    problems = [f"{each.name} spills registers to memory" for each in compiled if each.spills]
    return problems + _check_inner_loops(shaders)


def _check_inner_loops(shaders: Sequence[Path]) -> list[str]:
    """Prints the length of the loop in each kind of tiled float GEMM, and holds the plain MatMul to its limit."""
    gemms = [path for path in shaders if _TILED_GEMM.match(path.name) and "sum: f32" in path.read_text("utf-8")]
    plain = {path.name for path in gemms if _is_plain_matmul(path)}
    if not plain:
        raise CannotCheck("The tests made no float32 MatMul with workgroup tiles.")
    lengths = defaultdict(list)
    problems = []
    for each in _compile(gemms, "shaders"):
        length = each.instructions_per_16()
        kind = each.name.rpartition("-")[0]
        lengths[f"{kind}, float32" if each.name in plain else kind].append(length)
        if each.name in plain and length > MAX_INSTRUCTIONS:
            problems.append(f"{each.name} takes {length:.1f} instructions for 16 multiply-adds")
    print("Instructions for 16 multiply-adds:")
    for kind, found in sorted(lengths.items()):
        print(f"  {kind}: {min(found):.1f} to {max(found):.1f} in {len(found)} shaders")
    return problems


def _is_plain_matmul(path: Path) -> bool:
    return path.name.startswith("matmul-") and "enable f16" not in path.read_text("utf-8")


def _compile(shaders: Sequence[Path], debug: str) -> list[Compiled]:
    environment = {
        "VK_ICD_FILENAMES": str(require_file(_DRIVER, "mesa-vulkan-drivers")),
        "RADV_FORCE_FAMILY": "navi21",
        "RADV_DEBUG": f"{debug},nocache",
    }
    _, *sections = run([*_COMPILER, "machine-code", *shaders], environment).split(f"\n{HEADING}")
    return [Compiled(shader.name, section) for shader, section in zip(shaders, sections, strict=True)]


def _spilling_shader() -> str:
    """A loop that carries 400 floats, where a thread has 256 registers."""
    names = [f"v{number}" for number in range(100)]
    loads = "".join(f"var {name} = data[lane + {at}];\n" for at, name in enumerate(names))
    steps = "".join(f"{name} *= {names[at - 1]};\n" for at, name in enumerate(names))
    return f"""
        @group(0) @binding(0) var<storage, read_write> data: array<vec4<f32>>;
        @compute @workgroup_size(64)
        fn main(@builtin(local_invocation_index) lane: u32) {{
            {loads}
            for (var i = 0u; i < arrayLength(&data); i++) {{ {steps} }}
            data[lane] = {" + ".join(names)};
        }}
    """
