"""Writes tiny random language models, each in a folder as an exporter lays it out."""

import argparse
from pathlib import Path

from language_models import KINDS, write_folder

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to put a folder for each kind")
    parser.add_argument("--kind", action="append", choices=KINDS, help="only this kind (may be repeated)")
    arguments = parser.parse_args()
    for kind in arguments.kind or KINDS:
        print(write_folder(kind, arguments.folder / kind))
