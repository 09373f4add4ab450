"""A list of names as one text, which is how pass options hold it in JSON and in captures."""

import re
from collections.abc import Iterable


def join_names(names: Iterable[str]) -> str:
    """Joins with commas, and puts a backslash before each comma or backslash in a name."""
    return ",".join(re.sub(r"[\\,]", r"\\\g<0>", name) for name in names)


def split_names(text: str) -> list[str]:
    return [re.sub(r"\\([\\,])", r"\1", item) for item in re.findall(r"(?:\\[\\,]|[^,])+", text)]
