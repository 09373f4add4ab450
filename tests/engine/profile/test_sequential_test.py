"""Simulates whole comparisons, with the real stopping rule, on a clock that only the simulated runs advance."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from onnxscope.engine.profile import statistics
from onnxscope.engine.profile.interleaved import run_interleaved
from onnxscope.engine.profile.statistics import MIN_SEQUENTIAL_SAMPLES, sequential_median_interval
from onnxscope.engine.records.measuring import COMPARE_DEFAULTS, PROFILE_DEFAULTS

# Each gives the factor on one run's time, from a generator and the time in seconds.
NOISES = {
    "jitter": lambda random, now: random.lognormal(0, 0.05),
    "wide": lambda random, now: random.lognormal(0, 0.3),
    "heavy tail": lambda random, now: 1 + 0.1 * random.pareto(1.5),
    "spikes": lambda random, now: random.lognormal(0, 0.02) * random.choice([1, 3], p=[0.95, 0.05]),
    "drift": lambda random, now: random.lognormal(0, 0.05) * (1.5 + 0.5 * math.sin(now / 20)),
}


class Machine:
    def __init__(self, noise):
        self.now = 0.0
        self._noise = noise
        self._random = np.random.default_rng(0)

    def run(self, seconds):
        taken = seconds * self._noise(self._random, self.now)
        self.now += taken
        return taken


class SimulatedMeasurement:
    def __init__(self, machine, seconds):
        self._machine = machine
        self._seconds = seconds
        self.latency = SimpleNamespace(samples=[])

    @property
    def runs(self):
        return len(self.latency.samples)

    def time_model(self):
        self.latency.samples.append(self._machine.run(self._seconds))

    def time_kernels(self):
        if self.runs <= 12 or self.runs % 4 == 0:
            self._machine.run(self._seconds)


@pytest.fixture
def verdicts(monkeypatch):
    def simulate(noise, seconds, factor, count, gain=False):
        machine = Machine(NOISES[noise])
        monkeypatch.setattr(statistics, "time", SimpleNamespace(perf_counter=lambda: machine.now))
        options = PROFILE_DEFAULTS if gain else COMPARE_DEFAULTS
        found = []
        for _ in range(count):
            before = SimulatedMeasurement(machine, seconds)
            after = SimulatedMeasurement(machine, seconds * factor)
            found.append(run_interleaved(before, after, options, kernels=not gain).verdict)
        return found

    return simulate


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("seconds", "gain"), [(0.2, False), (3, False), (0.1, True)])
def test_equal_models_are_called_different_at_most_once_in_a_hundred(verdicts, noise, seconds, gain):
    assert verdicts(noise, seconds, 1.0, 200, gain).count("same") >= 198


@pytest.mark.parametrize("noise", NOISES)
def test_a_slowdown_of_30_percent_is_found_in_the_default_time(verdicts, noise):
    assert verdicts(noise, 0.05, 1.3, 50).count("more") >= 49


@pytest.mark.parametrize(("noise", "at_least"), [("jitter", 99), ("spikes", 80), ("drift", 90)])
def test_it_is_found_in_a_slow_model_that_gets_few_pairs(verdicts, noise, at_least):
    assert verdicts(noise, 3, 1.3, 100).count("more") >= at_least


def test_no_stopping_rule_errs_more_than_once_in_a_hundred():
    """Follows every sequence of 1,000 fair signs, and stops each at the first look that leaves out the median."""
    chances = np.ones(1)  # of each number of samples below the median, among the sequences still going
    for count in range(1, 1001):
        chances = np.convolve(chances, [0.5, 0.5])
        low, high = sequential_median_interval(range(count))
        below = np.arange(count + 1)
        chances[(below <= low) | (below > high)] = 0
    assert 0.005 < 1 - chances.sum() <= 0.01


def test_the_fewest_samples_that_give_an_interval():
    assert sequential_median_interval(range(MIN_SEQUENTIAL_SAMPLES)) == (0, MIN_SEQUENTIAL_SAMPLES - 1)
    assert sequential_median_interval(range(MIN_SEQUENTIAL_SAMPLES - 1)) == (-math.inf, math.inf)
