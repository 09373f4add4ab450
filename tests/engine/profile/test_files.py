"""Captures and exports."""

import csv
import io
import json
import math
import random
import zipfile
from collections import namedtuple
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import msgspec
import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.profile.comparison import compare_profiles
from onnxscope.engine.profile.reports.capture import read_capture, write_capture
from onnxscope.engine.profile.reports.chrome_trace import trace_text
from onnxscope.engine.profile.reports.csv import csv_text
from onnxscope.engine.profile.reports.html import report_text
from onnxscope.engine.records.steps import OutputError, Verification
from onnxscope.engine.text.comparisons import comparison_facts
from onnxscope.views.graph.layout.compound import lay_out
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.topology import Figure
from support.json_values import places_in
from support.models import floats, make_model, noise, save_model

NAME = '=1+1"><script>alert(1)</script>\x1b\n'


Taken = namedtuple("Taken", ["document", "first", "profile", "sweep", "path"])


@pytest.fixture(scope="module")
def taken(adapter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    weights = {"w": noise(3, 3), "b": floats(0.123456, 2, 3)}
    model = make_model(
        "m = MatMul(x, w) a = Add(m, b) y = Mod<fmod=1>(a, a)", {"x": noise(2, 3)}, weights, shapes={"x": ["<n>", 3]}
    )
    model.graph.node[2].name = NAME
    document = Document(save_model(folder, model))
    wgpu = RunOptions(backend="wgpu")
    first = document.profile(RunOptions(backend="numpy"), runs=2)
    document.apply("clean-up")
    document.apply("gemm-to-fc")
    profile = document.profile(wgpu, runs=3)
    sweep = document.sweep("<n>", [1, 2], wgpu, runs=1)
    document.capture(folder / "run.oxs", [first, profile], sweep)
    return Taken(document, first, profile, sweep, folder / "run.oxs")


def content_of(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["capture.json"]
        return json.loads(archive.read("capture.json"), parse_constant=pytest.fail)


def written(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("capture.json", content if isinstance(content, str) else json.dumps(content))
    return path


def test_a_capture_holds_everything_but_weights_and_folders(taken, tmp_path):
    document, first, profile, sweep, path = taken
    capture = read_capture(path)
    assert [step.info for step in capture.steps] == list(document.steps)
    assert [(step.profiles, step.sweeps) for step in capture.steps] == [
        ((first,), ()),
        ((), ()),
        ((profile,), (sweep,)),
    ]
    assert capture.steps[1].graph is None
    layer, *others = document.graph().nodes
    assert "0.123456" in layer.essentials
    assert capture.steps[2].graph.nodes == (replace(layer, essentials="W ⟨3×3⟩  B ⟨3⟩"), *others)
    text = json.dumps(content_of(path))
    assert "0.123456" in str(document.graph().tensors)
    assert "0.123456," not in text
    assert str(path.parent) not in text

    failed = Verification("failed", True, (OutputError("y", math.inf, math.inf, 0, 1e-3),))
    original = capture.steps[0]
    failed_step = replace(original, info=replace(original.info, verification=failed))
    changed = replace(capture, steps=(failed_step,))
    write_capture(changed, tmp_path / "failed.oxs")
    assert read_capture(tmp_path / "failed.oxs") == changed
    assert content_of(tmp_path / "failed.oxs")["format_version"] == 1


def test_bad_captures(taken, tmp_path, monkeypatch):
    content = content_of(taken.path)
    path = tmp_path / "bad.oxs"
    for bad, message in (({**content, "format_version": 2}, "newer"), ("[" * 100_000, "damaged"), ([], "damaged")):
        with pytest.raises(UsageError, match=message):
            read_capture(written(path, bad))
    with pytest.raises(UsageError, match="over 100 digits"):
        read_capture(written(path, {**content, "unknown": 10**400}))
    for data in (b"", taken.path.read_bytes()[:-40]):
        path.write_bytes(data)
        with pytest.raises(UsageError, match="damaged"):
            read_capture(path)
    edited_on_windows = "\ufeff" + json.dumps(content, indent=1).replace("\n", "\r\n")
    assert read_capture(written(path, edited_on_windows)) == read_capture(taken.path)
    monkeypatch.setenv("ONNXSCOPE_MAX_CAPTURE_MIB", "1")
    with pytest.raises(UsageError, match="over the limit"):
        read_capture(written(path, " " * 2**21))


def test_a_capture_with_any_value_changed_is_refused_or_usable(taken, tmp_path):
    content = content_of(taken.path)
    generator = random.Random(0)
    refused = 0
    for container, key in generator.sample(list(places_in(content)), 250):
        kept = container[key]
        container[key] = generator.choice([None, -1, 0, 10**6, 10**400, "x", "", [], "nan"])
        try:
            capture = read_capture(written(tmp_path / "changed.oxs", content))
        except UsageError:
            refused += 1
        else:
            for step in capture.steps:
                for profile in step.profiles:
                    assert comparison_facts(compare_profiles(taken.profile, profile))
                    assert csv_text(profile) + trace_text(profile)
                assert step.graph is None or lay_out(Figure.of(step.graph).topology, Folding()).items.size
        container[key] = kept
    assert 100 < refused < 250


def test_csv_has_a_row_for_each_kernel_and_no_formula(taken):
    rows = list(csv.DictReader(io.StringIO(csv_text(taken.profile))))
    assert [float(row["time_ms"]) for row in rows] == [kernel.time_ms for kernel in taken.profile.kernels]
    assert rows[0]["nodes"] == "m a"
    assert rows[1]["name"] == "'=1+1\"><script>alert(1)</script>\\x1b\\n"


def test_the_trace_has_named_tracks_whose_slices_never_overlap(taken):
    events = json.loads(trace_text(taken.profile), parse_constant=pytest.fail)["traceEvents"]
    tracks = {(each["pid"], each["tid"]): each["args"]["name"] for each in events if each["name"] == "thread_name"}
    assert sorted(tracks.values()) == ["GPU"] * 3 + ["Host"] * 3
    for track in tracks:
        slices = [each for each in events if each["ph"] == "X" and (each["pid"], each["tid"]) == track]
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices))
    assert {kernel.name for kernel in taken.profile.kernels} <= {each["name"] for each in events}


def test_the_report_stands_alone_and_names_stay_text(taken):
    class Reader(HTMLParser):
        def __init__(self):
            super().__init__()
            self.tags = []
            self.attributes = set()
            self.text = ""

        def handle_starttag(self, tag, attributes):
            self.tags.append(tag)
            self.attributes.update(name for name, _ in attributes)

        def handle_data(self, data):
            self.text += data

    reader = Reader()
    reader.feed(report_text(NAME, taken.profile, taken.sweep))
    assert reader.tags.count("svg") == 9
    assert {"script", "n"} & set(reader.tags) == set()
    assert {"src", "href"} & reader.attributes == set()
    assert "<script>alert(1)</script>\\x1b" in reader.text
    assert ("software adapter" in reader.text) == (taken.profile.adapter.type == "software")


def test_a_capture_of_format_1_opens_whole():
    """Never write this file anew. It stands for what users have stored."""
    path = Path(__file__).with_name("format_1.oxs")
    capture = read_capture(path)
    stored = content_of(path)

    def is_kept(old, new):
        if isinstance(old, dict):
            return all(is_kept(item, new[key]) for key, item in old.items())
        if isinstance(old, list):
            return len(old) == len(new) and all(map(is_kept, old, new))
        return old == new

    assert stored.pop("format_version") == 1
    assert is_kept(stored, msgspec.to_builtins(capture, str_keys=True))
    assert [len(step.profiles) for step in capture.steps] == [2, 1]
    assert "Roofline" in report_text("stored", capture.latest_profile, capture.steps[-1].sweeps[0])
