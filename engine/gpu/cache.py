"""A cache on disk for what takes time to measure on a device: its peaks and its autotuning results."""

import hashlib
import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import msgspec
from platformdirs import user_cache_path

from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.records.errors import UsageError

_Content = TypeVar("_Content")


def cache_folder() -> Path:
    return Path(os.environ.get("ONNXSCOPE_CACHE_DIR") or user_cache_path("onnxscope"))


def cache_file(topic: str, *identity: object) -> Path:
    """The path of one topic's file. Another device, driver or release has another file."""
    digest = hashlib.sha256(repr((version("onnxscope"), identity)).encode()).hexdigest()
    return cache_folder() / f"{topic}-{digest[:16]}.json"


def read_cache(path: Path, kind: type[_Content]) -> _Content | None:
    """The file's content, or None if it is missing or damaged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.MsgspecError):
        return None


def write_cache(path: Path, content: object) -> bool:
    """Returns whether the file was written. A cache that cannot be written only costs time."""
    with suppress(OSError, UsageError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with StagedFile(path) as staged:
            staged.path.write_bytes(msgspec.json.encode(content))
            staged.commit()
        return True
    return False
