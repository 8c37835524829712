"""For `spvdbg hunt --import`: puts a pass named Faulty in the pipeline, with the fault that FAULT names."""

import os
import time
from pathlib import Path

import tvm
from tvm import relax, s_tir, tirx

from tests.tvm_support.lowering import rewritten

FAULTS = {}


def after(owner, factory):
    """The function gives a node's replacement, or None to keep it."""

    def register(rule):
        FAULTS[rule.__name__] = owner, factory, rule
        return rule

    return register


def is_load(node, dtype):
    return isinstance(node, tirx.BufferLoad) and str(node.ty.dtype) == dtype


def is_call(node, name):
    return isinstance(node, tvm.ir.Call) and getattr(node.op, "name", "") == name


@after(tirx.transform, "RemoveNoOp")
def exchanged_operands(node):
    if isinstance(node, tirx.Sub) and isinstance(node.a, tirx.BufferLoad) and isinstance(node.b, tirx.BufferLoad):
        return node.b - node.a
    return None


@after(tirx.transform, "FlattenBuffer")
def logical_shift(node):
    if is_call(node, "tirx.shift_right") and is_load(node.args[0], "int16"):
        return (node.args[0].astype("uint16") >> node.args[1].astype("uint16")).astype("int16")
    return None


@after(tirx.transform, "NarrowDataType")
def signed_comparison(node):
    if isinstance(node, tirx.LT) and is_load(node.a, "uint64"):
        return node.a.astype("int64") < node.b.astype("int64")
    return None


@after(tirx.transform, "StorageRewrite")
def halves_round_up(node):
    if is_call(node, "tirx.round") and is_load(node.args[0], "float32"):
        return tirx.floor(node.args[0] + tirx.const(0.5, "float32"))
    return None


@after(tirx.transform, "LowerIntrin")
def cast_through_32_bits(node):
    if isinstance(node, tirx.Cast) and is_load(node.value, "int64") and str(node.ty.dtype) == "float64":
        return node.value.astype("int32").astype("float64")
    return None


@after(s_tir.transform, "LowerCrossThreadReduction")
def minimum_from_zero(node):
    if isinstance(node, tirx.IntImm) and str(node.ty.dtype) == "int16" and node.value == 32767:
        return tirx.const(0, "int16")
    return None


@after(tirx.transform, "VectorizeLoop")
def lost_stride(node):
    if isinstance(node, tirx.Ramp) and isinstance(node.stride, tirx.IntImm) and node.stride.value > 1:
        return tirx.Ramp(node.base, tirx.const(1, str(node.stride.ty.dtype)), node.lanes)
    return None


@after(s_tir.transform, "ThreadSync")
def lost_barrier(node):
    return (
        tirx.Evaluate(0) if isinstance(node, tirx.Evaluate) and is_call(node.value, "tirx.tvm_storage_sync") else None
    )


@after(tirx.transform, "CommonSubexprElim")
def both_for_either(node):
    return (
        tirx.And(node.a, node.b)
        if isinstance(node, tirx.Or) and isinstance(node.a, tirx.BufferLoad | tirx.Cast)
        else None
    )


@after(s_tir.transform, "LowerOpaqueBlock")
def short_dynamic_loop(node):
    if isinstance(node, tirx.For) and isinstance(node.extent, tirx.Var) and node.thread_binding is None:
        return tirx.For(node.loop_var, node.min, node.extent - 1, node.kind, node.body)
    return None


@after(relax.transform, "LegalizeOps")
def lost_absolute(node):
    return node.args[0] if is_call(node, "tirx.fabs") else None


@after(relax.backend, "DispatchSortScan")
def relax_last_axis(call):
    return relax.op.flip(call.args[0], -1) if is_call(call, "relax.flip") else None


@after(relax.transform, "EliminateCommonSubexpr")
def relax_commuting(call):
    return relax.op.subtract(call.args[1], call.args[0]) if is_call(call, "relax.subtract") else None


@after(tirx.transform, "UnrollLoop")
def crash_then_hang(node):
    """Once each, in the programs after the sample that the hunt compiles first. The file MARKS counts."""
    marks = Path(os.environ["MARKS"])
    if isinstance(node, tirx.Cast) and marks.read_text() in ("", "crashed"):
        has_crashed = bool(marks.read_text())
        marks.write_text("hung" if has_crashed else "crashed")
        time.sleep(3600) if has_crashed else os.abort()


def _as_pass(rule):
    if not rule.__name__.startswith("relax_"):
        return tirx.transform.prim_func_pass(
            lambda function, _module, _context: function.with_body(rewritten(function.body, rule)), 0, "Faulty"
        )

    @relax.expr_functor.mutator
    class Rewriter(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return call if (new := rule(call)) is None else new

    return relax.transform.function_pass(lambda function, module, _: Rewriter(module).visit_expr(function), 0, "Faulty")


def _install(owner, factory, rule):
    make, faulty = getattr(owner, factory), _as_pass(rule)
    setattr(owner, factory, lambda *arguments: tvm.transform.Sequential([make(*arguments), faulty]))


if "FAULT" in os.environ:
    _install(*FAULTS.get(os.environ["FAULT"], (tirx.transform, "RemoveNoOp", lambda _: None)))
