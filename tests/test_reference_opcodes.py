"""Each componentwise instruction, on every combination of edge values, against NumPy or Python's integers."""

import itertools
from bisect import bisect
from functools import cache

import numpy as np
import pytest

from spvdbg.devices.reference.lowering import glsl, opcodes
from spvdbg.spirv.reader import read_module
from tests.executor_support import execute
from tests.opcode_rows import FLOAT_ROWS, FLOATS, INTEGER_ROWS, INTS, PACKED_ROWS, unsigned
from tests.support import one_launch, unwritten


def rows_for(dtype):
    rows = FLOAT_ROWS if dtype in FLOATS else INTEGER_ROWS | (PACKED_ROWS if dtype == "int32" else {})
    return {name: row for name, row in rows.items() if not name.endswith(f"Convert {dtype}")}


@cache
def operands_for(dtype):
    if dtype in FLOATS:
        info = np.finfo(dtype)
        edges = [0, -0.0, 1, -1, 0.5, -0.75, 2.5, 1 + info.eps, 1 / 3, -7.25, 128, 255.5, -129, 1 + 2.0**-11 + 2.0**-30]
        edges += [info.max, info.tiny, -info.smallest_subnormal, np.inf, -np.inf, np.nan]
    else:
        info = np.iinfo(dtype)
        edges = [
            0,
            1,
            -1,
            2,
            3,
            -7,
            5,
            info.bits - 1,
            info.bits,
            100,
            -100,
            info.max // 3,
            info.max,
            info.min,
            info.min + 1,
        ]
    return tuple(np.array(each, dtype) for each in zip(*itertools.product(edges, repeat=3), strict=True))


def assembly(dtype, rows):
    """One invocation for each triple of operands, and one output buffer for each row."""
    types = [*INTS, *FLOATS]
    buffers = [dtype] * 3 + [stored_type(dtype, row) for row in rows.values()]
    lines = [f"OpCapability {each}" for each in ("Shader", "Int8", "Int16", "Int64", "Float16", "Float64")]
    lines += ['%glsl = OpExtInstImport "GLSL.std.450"', "OpMemoryModel Logical GLSL450"]
    lines += ['OpEntryPoint GLCompute %main "main" %global', "OpExecutionMode %main LocalSize 25 1 1"]
    lines += ["OpDecorate %global BuiltIn GlobalInvocationId"]
    lines += [
        f"OpDecorate %buffer{at} Binding {at}\nOpDecorate %buffer{at} DescriptorSet 0" for at in range(len(buffers))
    ]
    for each in types:
        lines += [f"OpDecorate %array_{each} ArrayStride {np.dtype(each).itemsize}", f"OpDecorate %block_{each} Block"]
        lines += [f"OpMemberDecorate %block_{each} 0 Offset 0"]
    for each in types:
        lines += [f"%{each} = " + (f"OpTypeInt {each[3:]} 1" if each in INTS else f"OpTypeFloat {each[5:]}")]
        lines += [f"%array_{each} = OpTypeRuntimeArray %{each}", f"%block_{each} = OpTypeStruct %array_{each}"]
        lines += [f"%to_{part}{each} = OpTypePointer StorageBuffer %{part}{each}" for part in ("", "block_")]
    lines += [f"%buffer{at} = OpVariable %to_block_{each} StorageBuffer" for at, each in enumerate(buffers)]
    lines += [
        "%bool = OpTypeBool",
        "%void = OpTypeVoid",
        "%function = OpTypeFunction %void",
        "%v3 = OpTypeVector %int32 3",
    ]
    lines += ["%to_v3 = OpTypePointer Input %v3", "%global = OpVariable %to_v3 Input"]
    lines += ["%zero = OpConstant %int32 0", "%one = OpConstant %int32 1", "%main = OpFunction %void None %function"]
    lines += ["%start = OpLabel", "%ids = OpLoad %v3 %global", "%id = OpCompositeExtract %int32 %ids 0"]
    lines += [f"%at{at} = OpAccessChain %to_{each} %buffer{at} %zero %id" for at, each in enumerate(buffers)]
    lines += [f"%x{at} = OpLoad %{dtype} %at{at}" for at in range(3)]
    for at, (name, row) in enumerate(rows.items(), 3):
        result, operands = row.result or dtype, " ".join(f"%x{each}" for each in range(row.arity))
        start = f"{name.split()[0]} %{result}" if name.startswith("Op") else f"OpExtInst %{result} %glsl {name}"
        lines += [f"%y{at} = {start} {operands} {row.literals}"]
        lines += [f"%z{at} = OpSelect %int32 %y{at} %one %zero"] * (result == "bool")
        lines += [f"OpStore %at{at} %{'z' if result == 'bool' else 'y'}{at}"]
    return "\n".join(["; Version: 1.3", *lines, "OpReturn", "OpFunctionEnd"])


def stored_type(dtype, row):
    return "int32" if row.result == "bool" else row.result or dtype


@cache
def shader_for(dtype):
    return read_module(assembly(dtype, rows_for(dtype)).encode())


@cache
def outcome_for(dtype, tier):
    rows, operands = rows_for(dtype), operands_for(dtype)
    buffers = dict(zip("abc", operands, strict=True))
    buffers |= {name: unwritten(stored_type(dtype, row), operands[0].size) for name, row in rows.items()}
    case = one_launch(shader_for(dtype), operands[0].size // 25, buffers)
    return execute(case, tier, checks=tier == "quick")


def expectation(dtype, row):
    """The right results, and where there are none."""
    operands, stored = operands_for(dtype)[: row.arity], np.dtype(stored_type(dtype, row))
    if dtype in FLOATS:
        undefined = row.undefined(*operands) if row.undefined else np.zeros(operands[0].size, bool)
        return row.expected(*operands).astype(stored), undefined
    bits, tuples = np.iinfo(dtype).bits, list(zip(*(each.tolist() for each in operands), strict=True))
    undefined = {each: bool(row.undefined and row.undefined(bits, *each)) for each in set(tuples)}
    results = {each: row.expected(bits, *([0, 1, 1][: row.arity] if bad else each)) for each, bad in undefined.items()}
    values = [results[each] if stored.kind == "f" else np.uint64(unsigned(64, results[each])) for each in tuples]
    return np.array(values).astype(stored), np.array([undefined[each] for each in tuples])


@pytest.mark.parametrize(("dtype", "name"), [(dtype, name) for dtype in INTS + FLOATS for name in rows_for(dtype)])
def test_edge_values_in_both_tiers(dtype, name):
    row = rows_for(dtype)[name]
    checked, optimised = outcome_for(dtype, "quick"), outcome_for(dtype, "optimised")
    with np.errstate(all="ignore"):
        expected, undefined = expectation(dtype, row)
        np.testing.assert_array_equal(optimised.buffers[name], checked.buffers[name])
        got, expected = checked.buffers[name][~undefined], expected[~undefined]
        if row.ulps:
            info = np.finfo(dtype)
            np.testing.assert_allclose(got, expected, row.ulps * info.eps, info.smallest_subnormal * (row.ulps - 1))
        else:
            np.testing.assert_array_equal(got, expected)
            np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))
    stores = [position for position, _ in shader_for(dtype).find("OpStore")]
    row_index = list(rows_for(dtype)).index(name)
    counts = [each.count for each in checked.findings if bisect(stores, each.position) == row_index]
    # A negative number modulo zero breaks two rules.
    assert max(counts, default=0) <= undefined.sum() <= sum(counts)


def test_every_row_of_the_tables_is_tested():
    tested = {name.split()[0] for name in (*INTEGER_ROWS, *FLOAT_ROWS)}
    in_glsl = {
        "OpVectorTimesScalar",
        "OpBitFieldInsert",
        "OpSelect",
        "OpCopyLogical",
        "Ldexp",
    }  # test_reference_meaning.py
    in_glsl |= {"OpConvertPtrToU", "OpConvertUToPtr", "OpPtrEqual", "OpPtrNotEqual", "OpFmaKHR", "OpExpectKHR"}
    untested = {*opcodes.COMPONENTWISE, *glsl.COMPONENTWISE} - tested - in_glsl
    assert untested == {name for name in opcodes.COMPONENTWISE if name.startswith("OpLogical")}
