"""The dialog for the sizes and values that the model runs with."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QGroupBox,
    QHBoxLayout,
    QLineEdit,
    QPushButton,
    QScrollArea,
    QSpinBox,
    QVBoxLayout,
    QWidget,
)

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import TensorInfo
from onnxscope.engine.records.inputs import INPUT_SUFFIXES, InputInfo, InputOptions
from onnxscope.engine.records.language import is_cache
from onnxscope.engine.text.generation import cache_groups
from onnxscope.engine.text.parsing import parse_numbers, parse_shape, parse_size
from onnxscope.engine.text.wording import format_shape, format_tensor
from onnxscope.views.style.colours import RED
from onnxscope.views.widgets.banner import Banner
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.names import button_text

_FILES = f"Arrays, images, audio and tables (*{' *'.join(INPUT_SUFFIXES)});;All files (*)"


class InputsDialog(QDialog):
    """Edits the input options. An empty field keeps the default that it shows in grey.

    After OK it stays open, until its owner calls `accept` or `show_error`.
    """

    submitted = Signal(object)  # InputOptions

    def __init__(
        self, declared: Sequence[TensorInfo], used: Sequence[InputInfo], options: InputOptions, parent: QWidget
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Inputs")
        self.dims: dict[str, QLineEdit] = {}
        self.shapes: dict[str, QLineEdit] = {}
        self.values: dict[str, QLineEdit] = {}
        prefixes = tuple(f"{each.name}=" for each in declared)
        shared_sources = [source for source in options.sources if not source.startswith(prefixes)]
        self.bundle = QLineEdit(shared_sources[0] if shared_sources else "")
        self.bundle.setPlaceholderText("A .npz, CSV or JSON file or a folder, with values for several inputs")
        self.seed = QSpinBox(maximum=2**31 - 1, value=options.seed)
        self.mean = QLineEdit(", ".join(map(str, options.mean)), placeholderText="0, or one for each channel")
        self.scale = QLineEdit(", ".join(map(str, options.scale)), placeholderText="255, or one for each channel")
        self.channel_order = QComboBox()
        self.channel_order.addItem("RGB", "rgb")
        self.channel_order.addItem("BGR", "bgr")
        self.channel_order.setCurrentIndex(self.channel_order.findData(options.channel_order))
        self.banner = Banner()

        content = QWidget()
        groups = QVBoxLayout(content)
        current = {each.name: each for each in used}
        groups.addWidget(self._general_group(declared, current, options))
        # A cache's tensor keeps fields of its own while it has a shape or values, which would otherwise be lost.
        given = {*options.shapes, *(name[:-1] for name in prefixes if any(x.startswith(name) for x in options.sources))}
        for shown, members in cache_groups(declared):
            if len(members) > 1:
                groups.addWidget(_cache_group(shown))
            for tensor in members:
                if len(members) == 1 or tensor.name in given:
                    groups.addWidget(self._input_group(tensor, current.get(tensor.name), options))
        if any(len(tensor.shape or ()) > 2 and not is_cache(tensor.name, tensor.shape) for tensor in declared):
            groups.addWidget(self._image_group())
        groups.addStretch()
        scroll = QScrollArea(widgetResizable=True)
        scroll.setFrameShape(QScrollArea.Shape.NoFrame)
        scroll.setWidget(content)
        self.buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
        self.buttons.accepted.connect(self._submit)
        self.buttons.rejected.connect(self.reject)
        column = QVBoxLayout(self)
        for widget in (scroll, self.banner, self.buttons):
            column.addWidget(widget)
        self.resize(600, min(content.sizeHint().height() + 70, 680))

    def show_error(self, message: str) -> None:
        self.banner.show_message(message, colour=RED)

    def _general_group(
        self, declared: Sequence[TensorInfo], used: dict[str, InputInfo], options: InputOptions
    ) -> QWidget:
        group = QGroupBox("All inputs")
        form = QFormLayout(group)
        for tensor in declared:
            sizes = used[tensor.name].shape if tensor.name in used else ()
            for axis, dim in enumerate(tensor.shape or ()):
                if isinstance(dim, str) and dim not in self.dims:
                    default = str(sizes[axis]) if axis < len(sizes) else ""
                    self.dims[dim] = QLineEdit(str(options.dims.get(dim, "")), placeholderText=default)
                    form.addRow(plain_label(dim, wrap=False), self.dims[dim])
        form.addRow("Values", self._with_browse(self.bundle))
        form.addRow("Seed", self.seed)
        return group

    def _input_group(self, tensor: TensorInfo, used: InputInfo | None, options: InputOptions) -> QWidget:
        name = tensor.name
        group = QGroupBox(button_text(name))
        form = QFormLayout(group)
        form.addRow("Declared", plain_label(format_tensor(tensor.dtype, tensor.shape)))
        if tensor.shape is None or not all(isinstance(dim, int) and dim for dim in tensor.shape):
            given = format_shape(options.shapes[name]) if name in options.shapes else ""
            self.shapes[name] = QLineEdit(given, placeholderText=format_shape(used.shape) if used else "1x3x224x224")
            form.addRow("Shape", self.shapes[name])
        prefix = f"{name}="
        sources = [source.removeprefix(prefix) for source in options.sources if source.startswith(prefix)]
        placeholder = "Or give a file, or a value such as [1, 2]"
        if used and used.generated:
            placeholder = f"Generated: {used.source}. {placeholder}"
        self.values[name] = QLineEdit(sources[0] if sources else "", placeholderText=placeholder)
        form.addRow("Values", self._with_browse(self.values[name]))
        return group

    def _image_group(self) -> QWidget:
        group = QGroupBox("Images become (pixel − mean) / scale, with pixels from 0 to 255")
        form = QFormLayout(group)
        form.addRow("Mean", self.mean)
        form.addRow("Scale", self.scale)
        form.addRow("Channel order", self.channel_order)
        return group

    def _with_browse(self, field: QLineEdit) -> QHBoxLayout:
        row = QHBoxLayout()
        button = QPushButton("Browse…", autoDefault=False)
        button.clicked.connect(partial(self._browse, field))
        row.addWidget(field, 1)
        row.addWidget(button)
        return row

    def _browse(self, field: QLineEdit) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Input values", filter=_FILES)
        if path:
            field.setText(path)

    def _submit(self) -> None:
        try:
            shapes = {name: parse_shape(text) for name, text in _filled(self.shapes).items()}
            dims = {name: parse_size(name, text) for name, text in _filled(self.dims).items()}
            mean = parse_numbers("mean", self.mean.text())
            scale = parse_numbers("scale", self.scale.text())
        except UsageError as error:
            self.show_error(str(error))
            return
        sources = (self.bundle.text().strip(), *(f"{name}={text}" for name, text in _filled(self.values).items()))
        self.submitted.emit(
            InputOptions(
                sources=tuple(filter(None, sources)),
                shapes=shapes,
                dims=dims,
                seed=self.seed.value(),
                mean=mean,
                scale=scale,
                channel_order=self.channel_order.currentData(),
            )
        )


def _cache_group(tensors: TensorInfo) -> QWidget:
    group = QGroupBox(button_text(tensors.name))
    form = QFormLayout(group)
    form.addRow("Declared", plain_label(format_tensor(tensors.dtype, tensors.shape)))
    form.addRow(plain_label("The named sizes and the values for all inputs apply to these.", muted=True))
    return group


def _filled(fields: dict[str, QLineEdit]) -> dict[str, str]:
    """Returns the text of the fields that are not blank."""
    texts = {name: field.text().strip() for name, field in fields.items()}
    return {name: text for name, text in texts.items() if text}
