"""cffi's parsing of wgpu's types, which `speed_up_type_parsing` narrows."""

from unittest.mock import Mock

import pytest
from cffi import FFI, cparser
from wgpu.backends.wgpu_native._ffi import ffi

from onnxscope.engine.gpu.native import speed_up_type_parsing


@pytest.mark.parametrize("text", ["WGPULimits *", "WGPUBindGroupEntry[]", "uint32_t[3]", "void(WGPUStringView, int *)"])
def test_a_type_is_the_same_as_cffi_finds_and_comes_from_a_short_source(text, monkeypatch):
    untouched = FFI()
    untouched.include(ffi)
    expected = untouched._parser.parse_type(text)

    c_parser = cparser._get_parser()
    parse = Mock(wraps=c_parser.parse)
    monkeypatch.setattr(c_parser, "parse", parse)
    speed_up_type_parsing()
    assert ffi._parser.parse_type(text) == expected
    parse.assert_called_once()
    (source,) = parse.call_args.args
    assert source.count("typedef") <= 2
