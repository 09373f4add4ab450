"""The Python API keeps its names, parameters, defaults, errors and result fields."""

import inspect

import numpy as np
import onnx
import pytest

from onnxscope import engine
from onnxscope.engine import Document, InputOptions, RunOptions, backend
from released.pins import broken_fields, read_pins
from support.models import assert_same, make_model, noise, on_onnxruntime, profile_with_onnxruntime, save_model

API = read_pins("python_api")
FIELDS = read_pins("python_fields")
NUMPY = RunOptions(backend="numpy")
WGPU = RunOptions(backend="wgpu")
RUNTIME = RunOptions(backend="onnxruntime")


def after(name, *passes):
    document = Document(f"{name}.onnx")
    for each in passes:
        document.apply(each)
    return document


def with_moved_casts():
    document = Document("cancelling.onnx")
    document.apply("propagate-casts", level=2)
    return document


def imported_profile(folder):
    path = profile_with_onnxruntime(folder / "layers.onnx", {"x": noise(4, 8)})
    return after("layers").import_ort_profile(path)


def tuned(folder):
    """Tunes a product whose sizes no other test has, since the device keeps the winners."""
    model = make_model("y = MatMul(x, w)", {"x": noise(11, 23)}, {"w": noise(23, 19)})
    return Document(save_model(folder, model)).tune(WGPU)


# By section of python_fields.toml: the calls that fill it between them.
CALLS = {
    "info": lambda _: [after("conv").info],
    "inputs": lambda _: [after("conv").inputs],
    "steps": lambda _: [after("conv", "fold-bn").steps],
    "apply": lambda _: [after("conv").apply("fold-bn"), after("conv").apply("to-float16", keep="Softmax")],
    "graph": lambda _: [after("conv", "fold-bn").graph(), after("bodies").graph()],
    "run": lambda _: [after("conv").run(NUMPY)],
    "profile": lambda _: [after("conv", "fold-bn").profile(each, runs=2) for each in (WGPU, NUMPY, RUNTIME)],
    "sweep": lambda _: [after("conv").sweep("batch", [1, 2], NUMPY, runs=2)],
    "compare": lambda _: [
        after(name).compare(after("layers"), NUMPY, runs=12) for name in ("damaged", "edited", "conv")
    ],
    "tune": lambda folder: [tuned(folder)],
    "import_ort_profile": lambda folder: [imported_profile(folder)],
    "diagnose": lambda _: [
        after("damaged").diagnose(after("layers")),
        after("overflowing", "to-float16").diagnose(),
        after("deep", "to-float16").diagnose(tolerance=1e-6),
    ],
    "gain": lambda _: [after("conv", "fold-bn").gain(NUMPY, runs=2)],
    "forecast": lambda _: [after(name).forecast(by_node=True) for name in ("conv", "unsupported")],
    "tensor": lambda _: [after("conv").tensor(name, NUMPY) for name in ("w", "soft")],
    "errors": lambda _: [after("conv", "fold-bn").errors(NUMPY)],
    "match": lambda _: [after("edited").match(after("layers"))],
    "cut": lambda _: [after("layers").cut(["r"], "cut.onnx")],
    "verify": lambda _: [
        after("conv", "fold-bn").verify(),
        after("overflowing", "to-float16").verify(NUMPY),
        with_moved_casts().verify(NUMPY),
    ],
    "export": lambda _: [
        after("conv", "fold-bn", "fuse-conv").export("out.onnx"),
        after("overflowing", "to-float16").export("out.onnx"),
        with_moved_casts().export("out.onnx"),
    ],
}


def parameters_of(function):
    """Splits a signature into its positional parameters and the others, each as `name` or `name=` with a default."""
    positional = []
    others = []
    for name, parameter in inspect.signature(function).parameters.items():
        text = name if parameter.default is parameter.empty else f"{name}="
        if parameter.kind is parameter.VAR_KEYWORD:
            others.append("**")
        elif parameter.kind is parameter.KEYWORD_ONLY:
            others.append(text)
        elif name != "self":
            positional.append(f"{text}/" if parameter.kind is parameter.POSITIONAL_ONLY else text)
    return positional, others


def assert_takes(function, pinned):
    """Checks that every call which fits the pinned signature still fits: only optional parameters may be added."""
    before_star, _, after_star = pinned.partition("|")
    pinned_positional = before_star.split()
    pinned_others = after_star.split()
    positional, others = parameters_of(function)
    assert positional[: len(pinned_positional)] == pinned_positional
    assert [each for each in others if each in pinned_others] == pinned_others
    added = set(positional + others) - set(pinned_positional + pinned_others)
    assert [each for each in added if not each.endswith(("=", "**"))] == []


@pytest.mark.parametrize("module", [engine, backend], ids=["engine", "backend"])
def test_a_module_keeps_its_names(module):
    for name in API["names"][module.__name__]:
        assert name in module.__all__
        assert callable(getattr(module, name))


@pytest.mark.parametrize("name", API["Document"])
def test_a_method_keeps_its_parameters(name):
    assert_takes(getattr(Document, name), API["Document"][name])


@pytest.mark.parametrize("name", API["backend"])
def test_a_backend_function_keeps_its_parameters(name):
    assert_takes(getattr(backend, name), API["backend"][name])


@pytest.mark.parametrize("kind", [InputOptions, RunOptions])
def test_options_keep_their_fields_order_and_defaults(kind):
    pinned = API[kind.__name__]
    assert_takes(kind, "| " + " ".join(f"{name}=" for name in pinned))
    assert {name: repr(getattr(kind(), name)) for name in pinned} == pinned


@pytest.mark.parametrize("name", API["errors"])
def test_an_error_keeps_its_place_in_the_hierarchy(name):
    error = getattr(engine, name)
    bases = [other for other in API["errors"] if other != name and issubclass(error, getattr(engine, other))]
    assert issubclass(error, Exception)
    assert bases == API["errors"][name]


@pytest.mark.parametrize("member", CALLS)
def test_a_result_keeps_its_fields(models, adapter, member):
    assert broken_fields(CALLS[member](models), FIELDS[member]) == []


def test_the_members_without_a_result_keep_their_effect(models):
    document = after("conv", "fold-bn")
    document.set_inputs(InputOptions(dims={"batch": 3}))
    assert document.inputs[0].shape == (3, 2, 2, 2)
    document.capture("saved.oxs", [document.profile(NUMPY, runs=1)])
    assert (models / "saved.oxs").is_file()
    document.back()
    assert [step.name for step in document.steps] == ["original"]


def test_the_backend_runs_a_model(models):
    model = onnx.load("layers.onnx")
    x = noise(4, 8)
    expected = on_onnxruntime(model, {"x": x})
    assert backend.supports_device("CPU")
    assert_same(backend.run_model(model, [x]), expected)
    np.testing.assert_allclose(backend.prepare(model).run({"x": x})["y"], expected[0], atol=1e-4)
