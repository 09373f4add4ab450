"""Checks the GPU kernels with tools that need no card, and the tests on Windows with Wine.

    .tools/bin/uv run --group portability scripts/check_portability.py [CHECK...]

It runs on Debian. A check installs what it can into the work folder, and names what else it needs. Each first proves,
on a planted fault, that it can fail. The exit status is 1 if a check fails or cannot run.
"""

import argparse
import shlex
import sys
from pathlib import Path

from portability import amd, races, tint, wine
from portability.workbench import ROOT, CannotCheck, Workbench

CHECKS = {"tint": tint, "amd": amd, "races": races, "wine": wine}


def parse_arguments() -> argparse.Namespace:
    listed = "\n".join(f"{name}: {module.__doc__}" for name, module in CHECKS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listed, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="the checks to run (default: all)")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/portability", help="the work folder")
    parser.add_argument("--mesa", type=Path, help="where Mesa 26's lavapipe is installed (default: in the work folder)")
    parser.add_argument("--tests", default="", help="pytest's arguments (default: each check's own tests)")
    parser.add_argument("--same-shaders", action="store_true", help="take the shaders that the last run saved")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks).difference(CHECKS):
        parser.error(f"there is no check named {', '.join(sorted(unknown))}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    folder = arguments.folder.resolve()
    mesa = (arguments.mesa or folder / "mesa").resolve()
    bench = Workbench(folder, mesa, shlex.split(arguments.tests), has_shaders=arguments.same_shaders)
    failed = False
    for name, module in CHECKS.items():
        if arguments.checks and name not in arguments.checks:
            continue
        print(f"== {name}", flush=True)
        try:
            problems = module.check(bench)
        except CannotCheck as error:
            problems = [str(error)]
        print(*problems, f"{name}: {'failed' if problems else 'passed'}", sep="\n", flush=True)
        failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
