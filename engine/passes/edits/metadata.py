"""Edits what a model says about itself."""

from typing import Annotated

from onnxscope.engine.passes.definition import Option
from onnxscope.engine.passes.edits.definition import graph_edit
from onnxscope.engine.passes.edits.editor import ModelEditor
from onnxscope.engine.passes.matching import Decline

# The model's own fields. Any other key is one of its `metadata_props`.
_TEXT_FIELDS = ("doc_string", "domain", "producer_name", "producer_version")
_MAX_VERSION_DIGITS = 18


@graph_edit("set-metadata", "keeps", "Set or remove a metadata entry, the description or the producer")
def set_metadata(
    editor: ModelEditor,
    *,
    entries: Annotated[tuple[str, ...], Option("Each as KEY=VALUE. Without a value, the key is removed.")],
) -> None:
    for entry in entries:
        key, sign, value = entry.partition("=")
        if not key or not sign:
            raise Decline(f"'{entry}' is not of the form KEY=VALUE")
        if _set(editor, key, value):
            editor.log((), (), (), f"{key} is now '{value}'" if value else f"{key} is removed")


def _set(editor: ModelEditor, key: str, value: str) -> bool:
    """Returns whether that changed anything."""
    model = editor.model
    if key in _TEXT_FIELDS:
        old = getattr(model, key)
        setattr(model, key, value or None)
    elif key == "model_version":
        if value and not (value.isascii() and value.isdigit() and len(value) <= _MAX_VERSION_DIGITS):
            raise Decline(f"model_version takes a whole number, not '{value}'")
        old = model.model_version
        model.model_version = int(value) if value else None
    else:
        old = model.metadata_props.get(key)
        model.metadata_props[key] = value
        if not value:
            del model.metadata_props[key]
    return str(old or "") != value
