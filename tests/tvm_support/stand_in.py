"""Takes the place of TVM's Vulkan back end, where there is none. All the rest of TVM is the real thing.

Device memory is the host's. The code generator gives recorded SPIR-V to the postproc callback, as TVM's does,
and a launch runs the shader that came back on lavapipe.
"""

import ctypes
import itertools
import struct
from functools import cache, partial
from pathlib import Path

import numpy as np
import tvm

from spvdbg.case.buffers import Buffer
from spvdbg.case.model import Case
from spvdbg.case.steps import Launch
from spvdbg.devices.driver import open_device
from spvdbg.spirv.module import Module
from spvdbg.tvm.ir import passes
from tests.tvm_support.kernels import RECORDED, recorded_file

_SLOTS = {"int32": "i4x", "int64": "q", "float32": "f4x"}
_numbers = itertools.count()
allocation_size = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(("malloc_usable_size", ctypes.CDLL(None)))


def has_real_vulkan():
    """By a function that the stand-in doesn't supply."""
    return tvm.get_global_func("device_api.vulkan.get_target_property", allow_missing=True) is not None


@cache
def ensure_vulkan():
    if not has_real_vulkan():
        tvm.register_global_func("device_api.vulkan", tvm.get_global_func("device_api.cpu"))
        tvm.register_global_func("target.build.vulkan", _build)
        tvm.runtime.Device.device_name = property(lambda _: _lavapipe().info.name)


@cache
def _lavapipe():
    return open_device("llvmpipe")


def _build(functions, target):
    postproc = tvm.get_global_func("tvm_callback_vulkan_postproc", allow_missing=True)
    forwarders = {}
    for function in functions.functions.values():
        entry = str(function.attrs["global_symbol"])
        shader = next(filter(Path.exists, [recorded_file(function), RECORDED / f"{entry}.spv"])).read_bytes()
        shader = postproc(shader, target) if postproc else shader
        name = f"stand_in.{next(_numbers)}"
        tvm.register_global_func(name, partial(_launch, function, Module.from_binary(shader)))
        forwarders[entry] = _forwarder(function, name).with_attr("global_symbol", entry)
    with passes.paused():  # The real back end runs no pass.
        return tvm.tirx.build(tvm.IRModule(forwarders), target="llvm")


def _forwarder(function, name):
    """A host function with the kernel's signature that calls a global function."""
    kinds = ["handle" if hasattr(each.ty, "element_type") else str(each.ty.dtype) for each in function.params]
    kinds += ["int64"] * len(function.attrs["tirx.kernel_launch_params"])
    parameters = [tvm.tirx.Var(f"argument{index}", kind) for index, kind in enumerate(kinds)]
    return tvm.tirx.PrimFunc(parameters, tvm.tirx.Evaluate(tvm.tirx.call_packed(name, *parameters)))


def _launch(function, shader, *arguments):
    handles = [each.value for each in arguments if isinstance(each, ctypes.c_void_p)]
    count = len(function.params)
    layout = "".join(_SLOTS[str(each.ty.dtype)] for each in list(function.params)[len(handles) :])
    scalars = struct.pack(f"<{layout}", *arguments[len(handles) : count])
    extents = dict(zip(map(str, function.attrs["tirx.kernel_launch_params"]), arguments[count:], strict=True))
    memory = {
        str(each): np.ctypeslib.as_array((ctypes.c_uint8 * allocation_size(each)).from_address(each))
        for each in handles
    }
    buffers, bindings = {name: Buffer.of(each.copy()) for name, each in memory.items()}, list(map(str, handles))
    if len(scalars) > 128:
        buffers["scalars"], scalars = Buffer.of(np.frombuffer(scalars, np.uint8)), b""
        bindings.append("scalars")
    groups = tuple(extents.get(f"blockIdx.{axis}", 1) for axis in "xyz")
    launch = Launch(shader, str(function.attrs["global_symbol"]), groups, tuple(bindings), scalars)
    outcome = _lavapipe().run(Case(buffers, (launch,)))
    assert outcome.ok, outcome
    for name, contents in memory.items():
        contents[:] = outcome.buffers[name]
