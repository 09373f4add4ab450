"""ONNX's own node cases, through `onnxscope.engine.backend`."""

import tomllib
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from onnxscope.engine import FallbackError, backend

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in load_model_tests(kind="node")}
KNOWN_FAILURES = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())["failure"]
MIN_PASSING = {"numpy": 2150, "wgpu": 2100}
MIN_WITHOUT_FALLBACK = 950

outcomes_without_fallback = {}


def known_failure(name, backend_name):
    matching = (each for each in KNOWN_FAILURES if backend_name in each["backends"] and name in each["cases"])
    return next((each["reason"] for each in matching), None)


def cases_for(backend_name):
    cases = []
    for name in CASES:
        reason = known_failure(name, backend_name)
        marks = [pytest.mark.xfail(reason=reason)] if reason else []
        cases.append(pytest.param(name, marks=marks))
    return cases


def as_value(item):
    if isinstance(item, list):
        return [as_value(each) for each in item]
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return None if item is None else np.asarray(item)


def assert_similar(got, want, case):
    # The runner's own descent into sequences cannot handle scalars.
    if isinstance(want, list):
        for got_item, want_item in zip(got, want, strict=True):
            assert_similar(got_item, want_item, case)
    else:
        Runner.assert_similar_outputs([want], [got], case.rtol, case.atol)


def check(name, **options):
    case = CASES[name]
    prepared = backend.prepare(case.model, **options)
    for inputs, expected in case.data_sets:
        outputs = prepared.run(as_value(list(inputs)))
        assert_similar(list(outputs), as_value(list(expected)), case)


@pytest.mark.parametrize("name", cases_for("numpy"))
def test_on_numpy(name):
    check(name, backend="numpy")


def passes_without_fallback(name):
    if name not in outcomes_without_fallback:
        try:
            check(name, backend="wgpu", fallback=False)
            outcomes_without_fallback[name] = True
        except FallbackError:
            outcomes_without_fallback[name] = False
    return outcomes_without_fallback[name]


@pytest.mark.usefixtures("adapter")
@pytest.mark.parametrize("name", cases_for("wgpu"))
def test_on_wgpu(name):
    if not passes_without_fallback(name):
        check(name, backend="wgpu")


@pytest.mark.usefixtures("adapter")
def test_enough_cases_run_wholly_on_the_gpu():
    passing = len([name for name in CASES if not known_failure(name, "wgpu") and passes_without_fallback(name)])
    print(f"{passing} of {len(CASES)} cases pass without fallback")
    assert passing >= MIN_WITHOUT_FALLBACK


@pytest.mark.parametrize("backend_name", MIN_PASSING)
def test_known_failures_stay_few(backend_name):
    passing = len([name for name in CASES if not known_failure(name, backend_name)])
    print(f"{passing} of {len(CASES)} cases pass on {backend_name}")
    assert passing >= MIN_PASSING[backend_name]


def test_known_failures_name_real_cases():
    assert {name for each in KNOWN_FAILURES for name in each["cases"]} <= CASES.keys()
