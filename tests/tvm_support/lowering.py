"""Runs TVM's passes with no Vulkan back end, and keeps the stages."""

from contextlib import suppress

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.relax.backend import gpu_generic

from spvdbg.case.buffers import Buffer
from spvdbg.stages.host.program import typed
from spvdbg.stages.saved import Stages, Tensor, decode, encode
from spvdbg.tvm import registry
from spvdbg.tvm.ir import passes
from spvdbg.tvm.ir.history import History
from spvdbg.tvm.watching import hooks

TARGET = {"kind": "vulkan"} | {f"supports_{each}": True for each in ("int8", "int16", "int64", "float16", "float64")}


def history_of(module, **options):
    hooks.install()
    found = []

    def stop(functions, target):
        found.append(History(functions.functions, target, passes.so_far()))
        raise InterruptedError

    with registry.replaced("target.build.vulkan", stop), suppress(InterruptedError, RuntimeError):
        tvm.compile(module, target=tvm.target.Target(TARGET), **options)
    return found[0]


def model_of(body, *arrays):
    parameters = [relax.Var(f"in{n}", relax.TensorType(each.shape, each.dtype.name)) for n, each in enumerate(arrays)]
    builder = relax.BlockBuilder()
    with builder.function("main", parameters):
        with builder.dataflow():
            out = builder.emit_output(body(*parameters))
        builder.emit_func_output(out)
    return builder.get()


def model_history(body, *arrays, first=()):
    hooks.install()
    module = tvm.transform.Sequential(list(first))(model_of(body, *arrays))
    return history_of(module, relax_pipeline=gpu_generic.get_default_pipeline(tvm.target.Target(TARGET)))


def saved(history, entry, inputs, output):
    """The stages as they come back from a file, and the buffers that they name. `output` only lends its type."""
    buffers, tensors = {}, []
    for name, array in {**{f"in{n}": each for n, each in enumerate(inputs)}, "out": output}.items():
        buffer = typed(array.dtype.name, array.shape)
        buffers[name] = buffer if name == "out" else Buffer.of(buffer.within(np.ascontiguousarray(array)))
        tensors.append(Tensor(name, array.dtype.name, array.shape))
    is_graph = history.has_graph(entry)
    stages = tuple((history.graph_stages if is_graph else history.function_stages)(entry))
    return decode(encode(Stages(entry, tuple(tensors[: -1 if is_graph else None]), (tensors[-1],), stages))), buffers


def rewritten(body, rule):
    if hasattr(tirx, "stmt_functor"):
        return tirx.stmt_functor.ir_transform(body, None, rule, None)
    return tvm_ffi.structural_map(
        body, ((tvm.ir.Expr, tirx.Stmt), lambda node: node if (new := rule(node)) is None else new)
    )


def break_pass(monkeypatch, owner, factory, rule):
    """The pass also applies `rule`, which gives a node's replacement or None, to each function but the host's."""
    make = getattr(owner, factory)

    def make_broken(*arguments):
        sound = make(*arguments)

        def run(module, _):
            module = sound(module).clone()
            for name, function in list(module.functions.items()):
                if isinstance(function, tirx.PrimFunc) and function.attrs.get("calling_conv", 0) != 1:
                    module[name] = function.with_body(rewritten(function.body, rule))
            return module

        return tvm.transform.module_pass(run, opt_level=0, name=sound.info.name)

    monkeypatch.setattr(owner, factory, make_broken)
