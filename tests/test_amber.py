"""Reads the script back by the rules of Amber's parser, which is no dependency of this project."""

import re

import numpy as np
import pytest

from spvdbg.case.arrays import bits, numpy_dtype
from spvdbg.case.reader import load_case
from spvdbg.errors import SpvdbgError
from spvdbg.report.amber.data import widening_shader
from spvdbg.report.amber.script import amber_lines, check_exportable
from spvdbg.spirv.instruction import quote
from spvdbg.spirv.reader import read_module
from tests.support import SHADERS, glsl, one_launch, replaced, spvdbg, unwritten

TYPES = {"float": "f4", "double": "f8", "uint8": "u1", "uint16": "u2", "uint32": "u4", "uint64": "u8"}


def touching():
    buffers = "layout(binding = 0) buffer X { uint x[]; }; layout(binding = 1) buffer Y { uint y[]; };"
    return glsl(buffers + "void main() { y[0] = x[0]; }")


def numbers(words, dtype):
    if dtype[0] == "u":
        return np.array([int(word, 0) for word in words], dtype)
    assert all(re.fullmatch(r"NaN|-?\d\.\d+e[-+]?\d+", word) for word in words)
    return np.array([float(word) for word in words], dtype)


def buffers_in(script):
    found = re.findall(r"(?s)BUFFER (\w+) DATA_TYPE (\w+) (?:DATA(.*?)END|SIZE (\d+) FILL (\S+))", script)
    return {name: numbers(data.split() or [fill] * int(size), TYPES[type_]) for name, type_, data, size, fill in found}


def expectations(script, name, dtype):
    values, tolerances = [], []
    for offset, tolerance, words in re.findall(rf"EXPECT {name} IDX (\d+) (?:TOLERANCE (\S+) )?EQ (.*)", script):
        assert int(offset) == len(values) * np.dtype(dtype).itemsize
        values += words.split()
        tolerances += [float(tolerance or 0)] * len(words.split())
    return numbers(values, dtype), np.array(tolerances)


def test_tvm_case(tmp_path):
    folder, file = SHADERS / "softmax-dynamic", tmp_path / "test.amber"
    assert spvdbg("export", folder, "--amber", "-o", file).returncode == 0
    script, case = file.read_text(), load_case(folder)
    (launch,) = case.launches
    assert script.startswith("#!amber\n")
    assert "DEVICE_FEATURE shaderInt64" in script
    assert read_module(re.search(r"(?s)TARGET_ENV spv1.0\n(.*?)END", script)[1].encode()) == launch.shader
    assert f"ENTRY_POINT {launch.entry}\n" in script
    assert "RUN launch0 {} {} {}\n".format(*launch.groups) in script
    buffers, bound = buffers_in(script), dict(map(reversed, re.findall(r"BUFFER (\w+) AS storage .* (\d+)", script)))
    assert buffers["push0"].tobytes() == launch.push_constants
    source, output = (bound[str(launch.bindings.index(each[0]))] for each in (launch.reads, launch.writes))
    assert buffers[source].tobytes() == case.buffers[launch.reads[0]].data.tobytes()
    values, tolerances = expectations(script, output, "f4")
    expected = case.expected[launch.writes[0]].reshape(-1)
    assert values.tobytes() == expected.tobytes()
    np.testing.assert_allclose(tolerances, case.atol + case.rtol * np.abs(expected), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint16"])
def test_every_bit_survives(dtype):
    x = np.random.default_rng(0).integers(0, 256, 808, np.uint8).view(dtype)
    y = x.copy()
    if x.dtype.kind == "f":
        y[np.isnan(y)], y[:4] = 0, [np.inf, -np.inf, -0.0, np.finfo(dtype).smallest_subnormal]
    script = "\n".join(amber_lines(one_launch(touching(), 1, {"x": x, "y": y}, {"y": y})))
    buffers = buffers_in(script)
    assert (buffers["b0_x"].tobytes(), buffers["b1_y"].tobytes()) == (x.tobytes(), y.tobytes())
    assert expectations(script, "b1_y", buffers["b1_y"].dtype.str[1:])[0].tobytes() == y.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_widening_is_exact_for_every_value(lavapipe, dtype):
    narrow = np.arange(65536, dtype=np.uint16).view(numpy_dtype(dtype))
    case = one_launch(widening_shader(dtype), 64, {"narrow": bits(narrow), "wide": unwritten("float32", 65536)})
    np.testing.assert_array_equal(lavapipe.run(case).buffers["wide"], narrow.astype(np.float32))


def test_names_cannot_add_commands():
    name = "END\nRUN evil 1 1 1"
    shader = replaced(replaced(touching(), '"main"', quote(name)), '"X"', quote(name))
    x = np.zeros(1, np.uint32)
    script = "\n".join(amber_lines(one_launch(shader, 1, {name: x, "y": x}, {"y": x})))
    text, rest = script.partition("TARGET_ENV spv1.3\n")[2].split("END", 1)
    exported = read_module(text.encode())
    assert name in exported.names.values()
    assert f"ENTRY_POINT {next(iter(exported.entry_points))}\n" in rest
    assert re.findall(r"(?m)^RUN (\w+)", rest) == ["launch0"]


def test_expected_values_come_from_the_reference_executor():
    done = spvdbg("export", SHADERS / "gemm-stray-block-small", "--amber")
    assert done.stdout.count("\nEXPECT ") > 16_000


def test_refusals():
    with pytest.raises(SpvdbgError, match="spvdbg reduce"):
        check_exportable(one_launch(touching(), 1, {"x": unwritten("uint32", 1 << 22), "y": unwritten("uint32", 1)}))
    with pytest.raises(SpvdbgError, match="binding 1"):
        check_exportable(one_launch(touching(), 1, {"x": unwritten("uint32", 1)}))
