"""Captures and exports."""

import csv
import io
import json
import math
import random
import zipfile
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
from support.models import floats, make_model, noise, save_model

NAME = '=1+1"><script>alert(1)</script>\x1b\n'


@pytest.fixture(scope="module")
def taken(adapter, tmp_path_factory):
    folder, weights = tmp_path_factory.mktemp("capture"), {"w": noise(3, 3), "b": floats(0.123456, 2, 3)}
    model = make_model(
        "m = MatMul(x, w) a = Add(m, b) y = Hardmax(a)", {"x": noise(2, 3)}, weights, shapes={"x": ["<n>", 3]}
    )
    model.graph.node[2].name = NAME
    document, wgpu = Document(save_model(folder, model)), RunOptions(backend="wgpu")
    first = document.profile(RunOptions(backend="numpy"), runs=2)
    document.apply("clean-up")
    document.apply("gemm-to-fc")
    profile, sweep = document.profile(wgpu, runs=3), document.sweep("<n>", [1, 2], wgpu, runs=1)
    document.capture(folder / "run.oxs", [first, profile], sweep)
    return document, first, profile, sweep, folder / "run.oxs"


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
    assert (capture.steps[1].graph, capture.steps[2].graph.nodes) == (None, document.graph().nodes)
    text = json.dumps(content_of(path))
    assert ("0.123456" in str(document.graph().tensors), "0.123456," in text, str(path.parent) in text) == (
        True,
        False,
        False,
    )

    failed = Verification("failed", True, (OutputError("y", math.inf, math.inf, 0, 1e-3),))
    changed = replace(
        capture, steps=(replace(capture.steps[0], info=replace(capture.steps[0].info, verification=failed)),)
    )
    write_capture(changed, tmp_path / "failed.oxs")
    assert (read_capture(tmp_path / "failed.oxs"), content_of(tmp_path / "failed.oxs")["format_version"]) == (
        changed,
        1,
    )


def test_bad_captures(taken, tmp_path, monkeypatch):
    content, path = content_of(taken[-1]), tmp_path / "bad.oxs"
    for bad, message in (({**content, "format_version": 2}, "newer"), ("[" * 100_000, "damaged"), ([], "damaged")):
        with pytest.raises(UsageError, match=message):
            read_capture(written(path, bad))
    for data in (b"", taken[-1].read_bytes()[:-40]):
        path.write_bytes(data)
        with pytest.raises(UsageError, match="damaged"):
            read_capture(path)
    assert read_capture(written(path, "\ufeff" + json.dumps(content, indent=1).replace("\n", "\r\n"))) == read_capture(
        taken[-1]
    )
    monkeypatch.setenv("ONNXSCOPE_MAX_CAPTURE_MIB", "1")
    with pytest.raises(UsageError, match="over the limit"):
        read_capture(written(path, " " * 2**21))


def test_a_capture_with_any_value_changed_is_refused_or_usable(taken, tmp_path):
    def places(value):
        for key, item in (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        ):
            yield value, key
            yield from places(item)

    content, chance, refused = content_of(taken[-1]), random.Random(0), 0
    for holder, key in chance.sample(list(places(content)), 250):
        kept, holder[key] = holder[key], chance.choice([None, -1, 0, 10**6, 10**400, "x", "", [], "nan"])
        try:
            capture = read_capture(written(tmp_path / "changed.oxs", content))
        except UsageError:
            refused += 1
        else:
            for step in capture.steps:
                for profile in step.profiles:
                    assert comparison_facts(compare_profiles(taken[2], profile))
                    assert csv_text(profile) + trace_text(profile)
                assert step.graph is None or lay_out(Figure.of(step.graph).topology, Folding()).items.size
        holder[key] = kept
    assert 100 < refused < 250


def test_csv_has_a_row_for_each_kernel_and_no_formula(taken):
    rows = list(csv.DictReader(io.StringIO(csv_text(taken[2]))))
    assert [float(row["time_ms"]) for row in rows] == [kernel.time_ms for kernel in taken[2].kernels]
    assert (rows[0]["nodes"], rows[1]["name"]) == ("m a", "'=1+1\"><script>alert(1)</script>\\x1b\\n")


def test_the_trace_has_named_tracks_whose_slices_never_overlap(taken):
    events = json.loads(trace_text(taken[2]), parse_constant=pytest.fail)["traceEvents"]
    tracks = {(each["pid"], each["tid"]): each["args"]["name"] for each in events if each["name"] == "thread_name"}
    assert sorted(tracks.values()) == ["GPU"] * 3 + ["Host"] * 3
    for track in tracks:
        slices = [each for each in events if each["ph"] == "X" and (each["pid"], each["tid"]) == track]
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices))
    assert {kernel.name for kernel in taken[2].kernels} <= {each["name"] for each in events}


def test_the_report_stands_alone_and_names_stay_text(taken):
    class Reader(HTMLParser):
        def __init__(self):
            super().__init__()
            self.tags, self.attributes, self.text = [], set(), ""

        def handle_starttag(self, tag, attributes):
            self.tags.append(tag)
            self.attributes.update(name for name, _ in attributes)

        def handle_data(self, data):
            self.text += data

    (reader := Reader()).feed(report_text(NAME, taken[2], taken[3]))
    assert (reader.tags.count("svg"), {"script", "n"} & set(reader.tags), {"src", "href"} & reader.attributes) == (
        9,
        set(),
        set(),
    )
    assert ("<script>alert(1)</script>\\x1b" in reader.text, "software adapter" in reader.text) == (
        True,
        taken[2].adapter.type == "software",
    )


def test_a_capture_of_format_1_opens_whole():
    """Never write this file anew. It stands for what users have stored."""
    path = Path(__file__).with_name("format_1.oxs")
    capture, stored = read_capture(path), content_of(path)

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
