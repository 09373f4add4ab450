"""Profiles from a saved console, in the forms in which onnxruntime-web prints them and browsers save them."""

import json
import random
from itertools import pairwise

import pytest

from onnxscope.engine import UsageError
from support.browser import printed_profile
from support.providers import ISLAND, opened

# ISLAND's kernels, with their GPU times in microseconds. Hardmax takes 5 on the CPU.
TIMES = {"a": 110, "b": 5, "c": 230, "y": 370}
DECORATIONS = {
    "bare": "{}",
    "Chrome": "ort-wasm-simd-threaded.asyncify.mjs:92 {}",
    "Chrome with times": "12:01:07.512 ort-wasm-simd-threaded.asyncify.mjs:92 {}",
    "Firefox": "12:01:07.512 {} ort-wasm-simd-threaded.asyncify.mjs:92:18",
    "Safari": "[Log] {} (ort.webgpu.min.mjs, line 92)",
    "Chromium's log": '[71:71:0102/120107.5:INFO:CONSOLE:92] "{}", source: ort.webgpu.min.mjs (92)',
}


@pytest.fixture
def read(tmp_path):
    document = opened(tmp_path, ISLAND)

    def read(lines, ending="\n", encoding="utf-8"):
        (tmp_path / "console é.log").write_bytes(ending.join(lines).encode(encoding))
        return document.import_ort_profile(tmp_path / "console é.log")

    return read


def microseconds(profile):
    return {kernel.name: round(kernel.time_ms * 1000) for kernel in profile.kernels}


def jsep_line(node, op, time_us, program=None):
    return (
        f'ort.all.min.mjs:4690 [profiling] kernel "{ord(node)}|{op}|{node}|{program or op}" input[0]: [2,8] | float32, '
        f"output[0]: [2,8] | float32, start time: 0 ns, execution time: {time_us * 1000} ns"
    )


JSEP_RUN = [jsep_line("a", "Relu", 110), jsep_line("c", "Add", 230), jsep_line("y", "Tanh", 370)]


@pytest.mark.parametrize("decoration", DECORATIONS.values(), ids=DECORATIONS)
def test_what_a_browser_puts_around_each_line_is_ignored(read, decoration):
    profile = read([decoration.format(line) for line in printed_profile(TIMES)])
    assert microseconds(profile) == TIMES
    assert [kernel.clock for kernel in profile.kernels] == ["gpu", "host", "gpu", "gpu"]
    assert profile.backend == "browser"
    assert [each.direction for each in profile.transfers] == ["readback", "upload"]


@pytest.mark.parametrize(("ending", "encoding"), [("\r\n", "utf-8-sig"), ("\r\n", "utf-16"), ("\n\n", "utf-8")])
def test_other_messages_line_ends_and_encodings_do_no_harm(read, ending, encoding):
    lines = printed_profile(TIMES)
    lines = ["Navigated to my app ✓", *lines[:9], 'app.js:3 {"cat": "Tom"}', '{"state": 1}', *lines[9:], "done"]
    assert microseconds(read(lines, ending, encoding)) == TIMES


def test_of_several_sessions_the_one_of_this_model_is_read(read):
    other = [line.replace('"a', '"p').replace('"y', '"q') for line in printed_profile(dict.fromkeys(TIMES, 9))]
    profile = read([*other, *printed_profile(TIMES), *other])
    assert microseconds(profile) == TIMES
    assert any("number 2 fits" in note for note in profile.notes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[5:], "start of the profile"),
        (lambda lines: lines[:-3], "end of the profile"),
        (lambda lines: [*lines[:4], lines[4][:70] + "…", *lines[5:]], "line 5 is broken"),
        (lambda lines: ["app.js:1 hello"], "no line is from onnxruntime-web"),
        (lambda lines: [JSEP_RUN[0], JSEP_RUN[1][:-9]], "line 2 is broken"),
    ],
)
def test_a_profile_that_is_not_whole_is_refused(read, change, message):
    with pytest.raises(UsageError, match=message):
        read(change(printed_profile(TIMES)))


def test_a_console_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setenv("ONNXSCOPE_MAX_CAPTURE_MIB", "1")
    with pytest.raises(UsageError, match="ONNXSCOPE_MAX_CAPTURE_MIB"):
        read(["x" * 2**20, *printed_profile(TIMES)])


@pytest.mark.parametrize(
    ("times", "step"),
    [({"a": 0, "c": 65, "y": 131}, "66"), ({"a": 100, "c": 0, "y": 300}, "100"), ({"a": 0, "c": 65, "y": 120}, None)],
)
def test_rounded_timestamps_are_pointed_out(read, times, step):
    notes = [note for note in read(printed_profile(TIMES | times)).notes if "rounds GPU timestamps" in note]
    assert [f"to {step} µs" in note for note in notes] == ([True] if step else [])


def test_a_coarse_clock_is_pointed_out_and_swaps_no_kernels(read):
    events = json.loads("".join(printed_profile(TIMES | {"b": 100})))
    for event, following in pairwise(events):
        if event["name"] == "c_kernel_time":
            event.update(ts=following["ts"], dur=0)
    profile = read([json.dumps(events)])
    assert [kernel.name for kernel in profile.kernels] == list(TIMES)
    assert any("page's clock has steps of 100 µs" in note for note in profile.notes)
    assert not any("page's clock" in note for note in read(printed_profile(TIMES)).notes)


def test_a_native_process_with_the_same_id_is_no_browser(read):
    events = json.loads("".join(printed_profile(TIMES)))
    assert read([json.dumps([event | {"tid": 42} for event in events])]).backend == "onnxruntime"


def test_a_native_profile_that_lacks_its_last_line_is_no_browsers(read):
    lines = [line.replace('"pid" : 42', '"pid" : 977') for line in printed_profile(TIMES)]
    assert read(lines[:-1]).backend == "onnxruntime"


@pytest.mark.parametrize(
    "lines",
    [
        JSEP_RUN * 3,
        (JSEP_RUN * 4)[1:],
        (JSEP_RUN * 4)[:-1],
        [jsep_line("a", "Relu", 999, "Transpose"), *JSEP_RUN * 3],
        [jsep_line("a", "Relu", 55), jsep_line("a", "Relu", 55), *JSEP_RUN[1:]] * 3,
    ],
    ids=["whole", "opened late", "saved early", "weights packed once", "two dispatches"],
)
def test_the_lines_of_javascript_kernels_are_cut_into_runs(read, lines):
    profile = read(lines)
    assert microseconds(profile) == {"a": 110, "c": 230, "y": 370}
    assert profile.latency_ms.median == pytest.approx(0.710, abs=1e-4)
    assert any("just their sum" in note for note in profile.notes)


def test_damaged_consoles_are_read_or_refused(read):
    generator = random.Random(0)
    pieces = ["", '"', "{", "]", "-", "null", "9" * 400, "1e999", "NaN", "|", "&", "\n", "\0", "[" * 5000, "[1,2]"]
    outcomes = set()
    for attempt in range(200):
        lines = [f"app.js:1 {line}" for line in printed_profile(TIMES)] if attempt % 2 else JSEP_RUN * 3
        for _ in range(generator.randint(1, 3)):
            number = generator.randrange(len(lines))
            start = generator.randrange(len(lines[number]) + 1)
            end = start + generator.randrange(4)
            lines[number] = lines[number][:start] + generator.choice(pieces) + lines[number][end:]
        try:
            profile = read(lines)
        except UsageError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert all(0 <= kernel.time_ms < float("inf") for kernel in profile.kernels)
    assert outcomes == {"read", "refused"}
