"""A case as an AmberScript test, the form that driver vendors take."""

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from spvdbg import limits
from spvdbg.case.buffers import starting_bytes
from spvdbg.case.model import Case
from spvdbg.case.steps import Barrier, Copy, Fill, HostWrite, Launch
from spvdbg.devices.fit import has_addresses, misfits
from spvdbg.devices.needs import FLOAT_CONTROLS, KNOWN_FEATURES, SUBGROUP_OPERATIONS, needs
from spvdbg.errors import SpvdbgError
from spvdbg.report.amber.byte_moves import Move, moving_shader
from spvdbg.report.amber.data import buffer_lines, expect_lines, needs_widening, widening_shader
from spvdbg.report.amber.images import bind_lines, declarations, exported_views, unexportable
from spvdbg.report.plain import one_line
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.instruction import quote
from spvdbg.spirv.module import Module
from spvdbg.toolchain.spirv_tools import VULKAN_TARGET

# Amber's name for a feature, and the extension without which Amber doesn't enable it.
_FEATURES = {
    **{each: (each, "") for each in ("shaderInt16", "shaderInt64", "shaderFloat64", "robustBufferAccess")},
    **{
        f"shader{each}BufferArrayDynamicIndexing": (f"shader{each}BufferArrayDynamicIndexing", "")
        for each in ("Storage", "Uniform")
    },
    **{
        each: (each, "")
        for each in (
            *("shaderStorageImageReadWithoutFormat", "shaderStorageImageWriteWithoutFormat"),
            *("shaderStorageImageArrayDynamicIndexing", "shaderSampledImageArrayDynamicIndexing"),
            *("shaderStorageImageExtendedFormats", "shaderImageGatherExtended"),
        )
    },
    **{
        name: (f"{group}.{name}", extension)
        for group, extension, names in (
            ("Float16Int8Features", "VK_KHR_shader_float16_int8", ("shaderInt8", "shaderFloat16")),
            *(
                (
                    f"Storage{bits}BitFeatures",
                    f"VK_KHR_{bits}bit_storage",
                    (
                        f"storageBuffer{bits}BitAccess",
                        f"uniformAndStorageBuffer{bits}BitAccess",
                        f"storagePushConstant{bits}",
                    ),
                )
                for bits in (8, 16)
            ),
            (
                "VariablePointerFeatures",
                "VK_KHR_variable_pointers",
                ("variablePointers", "variablePointersStorageBuffer"),
            ),
            (
                "VulkanMemoryModelFeatures",
                "VK_KHR_vulkan_memory_model",
                ("vulkanMemoryModel", "vulkanMemoryModelDeviceScope"),
            ),
            ("SubgroupSizeControl", "VK_EXT_subgroup_size_control", ("subgroupSizeControl", "computeFullSubgroups")),
            ("CooperativeMatrixFeaturesKHR", "VK_KHR_cooperative_matrix", ("cooperativeMatrix",)),
            ("BufferDeviceAddressFeatures", "VK_KHR_buffer_device_address", ("bufferDeviceAddress",)),
            (
                "ZeroInitializeWorkgroupMemoryFeatures",
                "VK_KHR_zero_initialize_workgroup_memory",
                ("shaderZeroInitializeWorkgroupMemory",),
            ),
        )
        for name in names
    },
    **{
        f"GroupNonUniform{each}": (f"SubgroupSupportedOperations.{each[:1].lower() + each[1:] or 'basic'}", "")
        for each in SUBGROUP_OPERATIONS
    },
}
_ASKED_BY_EXTENSION = {"scalarBlockLayout": "VK_EXT_scalar_block_layout", "maintenance8": "VK_KHR_maintenance8"}
_FENCE_MILLISECONDS = 60_000
_MOST_PIECES = 256


def check_exportable(case: Case) -> None:
    limits.AMBER_BYTES.check(sum(each.nbytes for each in case.memories.values()), "The case")
    if has_addresses(case):
        raise SpvdbgError(
            "The case has buffer addresses, which AmberScript can't pass. Send the case's folder instead."
        )
    for index, launch in enumerate(case.launches):
        if any(launch.first_group):
            raise SpvdbgError(f"Launch {index} has a first_group, which AmberScript lacks. Send the case's folder.")
        for problem, _ in misfits(launch):
            raise SpvdbgError(f"Launch {index} can't be exported: {problem} Fix it in case.json.")
        for what in unexportable(case, index):
            raise SpvdbgError(f"Launch {index} has {what}, which AmberScript can't give it. Send the case's folder.")
    for copy in (each for each in case.steps if isinstance(each, Copy)):
        if (rows := math.prod(each.times for each in copy.repeats)) > _MOST_PIECES:
            raise SpvdbgError(
                f"A copy to {copy.target!r} has {rows:,} rows, and the export takes up to {_MOST_PIECES}, since "
                "AmberScript needs a pipeline for each. Reduce the case first, or send its folder."
            )


def unnamed_features(case: Case) -> list[str]:
    """Those for which AmberScript has no DEVICE_FEATURE, so that Amber leaves them off."""
    properties = tuple(f"shader{each}" for each in FLOAT_CONTROLS)
    return [each for each in _wanted(case) if each not in _FEATURES and not each.startswith(("VK_", *properties))]


def _wanted(case: Case) -> list[str]:
    """What the program enabled, or else what the shaders need."""
    needed = {each.any_of[0] for launch in case.launches for each in needs(launch)}
    if case.enabled is None:
        return sorted(needed)
    properties = {each for each in needed if each.startswith("GroupNonUniform")}
    features = case.enabled.features - frozenset.intersection(*(each.disabled for each in case.launches))
    return sorted(features & (KNOWN_FEATURES | needed) | case.enabled.extensions & needed | properties)


def amber_lines(case: Case) -> Iterator[str]:
    """For a case that has its expected values."""
    buffers = {name: _identifier("b", index, name) for index, name in enumerate(case.buffers)}
    kernels = dict.fromkeys((_attached(launch), launch.entry) for launch in case.launches)
    shaders = {kernel: _identifier("s", index, kernel[1]) for index, kernel in enumerate(kernels)}
    yield from _header(case)
    for (shader, entry), name in shaders.items():
        yield from _shader(name, _with_plain_entry(shader, entry))
    has_moves = any(not isinstance(each, Launch | Barrier) for each in case.steps)
    has_texels = any(view.texels for launch in case.launches for view in launch.views)
    if has_moves or has_texels or any(case.buffers[name].memory for name in case.expected):
        yield "\n# Not part of the test: this stands for copies, fills and the host's writes, and fills images."
        yield from _shader("mover", moving_shader())
    for name, buffer in case.memories.items():
        yield f"\n# {one_line(name, 80)!a}: {buffer.dtype}{list(buffer.shape)}"
        contents = buffer.within(starting_bytes(case.buffers, name))
        yield from buffer_lines(buffers[name], contents, is_judged=name in case.expected)
    launches = iter(range(len(case.launches)))
    for index, step in enumerate(case.steps):
        if isinstance(step, Launch):
            yield from _launch(case, next(launches), shaders[_attached(step), step.entry], buffers)
        elif not isinstance(step, Barrier):  # Amber waits for each RUN
            yield from _command(case, f"step{index}", step, buffers)
    for name, expected in case.expected.items():
        judged, (memory, start, stop) = buffers[name], case.span(name)
        if memory != name:
            yield from ("", *buffer_lines(judged, np.zeros_like(expected), is_judged=True))
            yield from _move(f"{judged}_part", buffers[memory], judged, Move(start, 0, stop - start, stop - start))
        if expected.size and needs_widening(expected):
            yield from _widening(judged, expected.dtype.name, expected.size)
            judged, expected = f"{judged}_wide", expected.astype(np.float32)
        yield f"\n# IDX counts bytes. The tolerance of a float is {case.atol:g} + {case.rtol:g} * |expected|."
        yield from expect_lines(judged, expected, case.rtol, case.atol)


def _header(case: Case) -> Iterator[str]:
    newest = max([(1, 3), *(launch.shader.version for launch in case.launches)])
    vulkan = VULKAN_TARGET[(1, 5) if newest == (1, 4) else newest].removeprefix("vulkan")
    yield "#!amber"
    yield f"# Written by spvdbg. Run it with: amber -v {vulkan} FILE"
    if any(shader.complaint for shader in case.first_launches):
        yield "# spirv-val objects to a shader here. If Amber does too, add --disable-spirv-val."
    yield from (f"# Needs {each}, which AmberScript can't ask for." for each in unnamed_features(case))
    wanted = _wanted(case)
    features = [_FEATURES[each] for each in wanted if each in _FEATURES]
    extensions = {each if each.startswith("VK_") else _ASKED_BY_EXTENSION.get(each, "") for each in wanted}
    if any("mirror-clamp-to-edge" in each.sampler.address_modes for one in case.launches for each in one.samplers):
        extensions.add("VK_KHR_sampler_mirror_clamp_to_edge")
    yield "\nINSTANCE_EXTENSION VK_KHR_get_physical_device_properties2"
    yield from (f"DEVICE_EXTENSION {each}" for each in sorted(extensions.union(name for _, name in features)) if each)
    yield from (f"DEVICE_FEATURE {feature}" for feature, _ in features)
    yield f"SET ENGINE_DATA fence_timeout_ms {_FENCE_MILLISECONDS}"


def _attached(launch: Launch) -> Module:
    """Amber specializes only with 32 bits. Other constants go in as the shader's defaults."""
    return launch.shader if all(len(value) == 4 for _, value in launch.specialization) else launch.specialised


def _shader(name: str, module: Module) -> Iterator[str]:
    yield "\nSHADER compute {} SPIRV-ASM TARGET_ENV spv{}.{}".format(name, *module.version)
    # Amber ends a shader at the first END, even inside a string. To spirv-as, \N is a plain N.
    yield module.text.replace("END", "E\\ND") + "END"


def _launch(case: Case, index: int, shader: str, buffers: dict[str, str]) -> Iterator[str]:
    launch = case.launches[index]
    values = (
        f" SPECIALIZE {key} AS uint32 {int.from_bytes(each, 'little')}"
        for key, each in launch.specialization
        if len(each) == 4
    )
    lines = [f"  ATTACH {shader} ENTRY_POINT {_plain_entry(launch.entry)}{''.join(values)}"]
    if launch.subgroup_size or launch.full_subgroups:
        lines.append(f"  SUBGROUP {shader}")
        if launch.full_subgroups:
            lines.append("    FULLY_POPULATED on")
        if launch.subgroup_size:
            lines.append(f"    REQUIRED_SIZE {launch.subgroup_size}")
        lines.append("  END")
    for (set_, slot), kind in {
        (each.set or 0, each.binding or 0): each.kind for each in launch.interface.bindings if each.is_block
    }.items():
        views = sorted(
            (each for each in launch.views if (each.set, each.binding) == (set_, slot)), key=lambda each: each.element
        )
        spans = [case.span(each.buffer) for each in views]
        names = " ".join(buffers[each.memory] for each in spans)
        lines.append(
            f"  BIND BUFFER{'_ARRAY' if len(views) > 1 else ''} {names} AS {kind} DESCRIPTOR_SET {set_} BINDING {slot}"
        )
        if any(case.buffers[view.buffer].memory or (span.stop % 4) for view, span in zip(views, spans, strict=True)):
            lines[-1] += f" DESCRIPTOR_OFFSET {' '.join(str(each.start) for each in spans)}"
            lines[-1] += f" DESCRIPTOR_RANGE {' '.join(str(each.stop - each.start) for each in spans)}"
    if launch.push_constants:
        words = np.frombuffer(launch.push_constants + bytes(-len(launch.push_constants) % 4), "<u4")
        yield from ("", *buffer_lines(f"push{index}", words, is_judged=False))
        lines.append(f"  BIND BUFFER push{index} AS push_constant")
    images = exported_views(case, index)
    yield from declarations(launch, index, images)
    for name, _, _, (memory, start, stop), _ in images:
        yield from _move(f"{name}_in", buffers[memory], name, Move(start, 0, stop - start, stop - start))
    yield from _pipeline(f"launch{index}", [*lines, *bind_lines(launch, index, images)], launch.groups)
    for name, _, _, (memory, start, stop), _ in (each for each in images if each.is_written):
        yield from _move(f"{name}_out", name, buffers[memory], Move(0, start, stop - start, stop - start))


def _command(case: Case, name: str, step: Copy | Fill | HostWrite, buffers: dict[str, str]) -> Iterator[str]:
    memory, start, _ = case.span(step.target)
    if isinstance(step, Copy):
        source = case.span(step.source)
        for at, piece in enumerate(step.pieces):
            move = Move(source.start + piece.source_offset, start + piece.target_offset, piece.size, piece.size)
            yield from _move(f"{name}_{at}" if at else name, buffers[source.memory], buffers[memory], move)
        return
    if isinstance(step, Fill):
        data = np.frombuffer(step.texel, np.uint8) if step.texel else np.array([step.word], "<u4")
        size = step.size
    else:
        data, size = step.data, step.data.size
    yield from ("", *buffer_lines(f"{name}_data", data, is_judged=False))
    yield from _move(name, f"{name}_data", buffers[memory], Move(0, start + step.offset, size, data.nbytes))


def _move(name: str, source: str, target: str, move: Move) -> Iterator[str]:
    yield from ("", *buffer_lines(f"{name}_move", np.array(move, "<u4"), is_judged=False))
    lines = ["  ATTACH mover", *_bind([source, target]), f"  BIND BUFFER {name}_move AS push_constant"]
    yield from _pipeline(name, lines, (-(-move.size // 4096), 1, 1))


def _widening(buffer: str, dtype: str, size: int) -> Iterator[str]:
    yield f"\n# Not part of the test: Amber can't compare {dtype} exactly, so this copies it to float32."
    yield from _shader(f"{buffer}_widener", widening_shader(dtype))
    yield f"BUFFER {buffer}_wide DATA_TYPE float SIZE {size} FILL 0.0"
    lines = [f"  ATTACH {buffer}_widener", *_bind([buffer, f"{buffer}_wide"])]
    yield from _pipeline(f"{buffer}_widening", lines, (-(-size // 1024), 1, 1))


def _bind(buffers: Iterable[str]) -> list[str]:
    return [f"  BIND BUFFER {name} AS storage DESCRIPTOR_SET 0 BINDING {slot}" for slot, name in enumerate(buffers)]


def _pipeline(name: str, lines: list[str], groups: tuple[int, ...]) -> list[str]:
    return [f"\nPIPELINE compute {name}", *lines, "END", f"RUN {name} {' '.join(map(str, groups))}"]


def _identifier(prefix: str, index: int, name: str) -> str:
    return f"{prefix}{index}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40].lower()}"


def _plain_entry(entry: str) -> str:
    """One that Amber reads as a single word. It takes "nan" for a number."""
    return entry if re.fullmatch(r"(?!(?i:nan)$)[A-Za-z_]\w*", entry, re.ASCII) else "exported_kernel"


def _with_plain_entry(module: Module, entry: str) -> Module:
    editor = Editor(module)
    for position, each in module.find("OpEntryPoint"):
        if each.operands[2] == quote(entry):
            editor.replace(position, each.with_operand(2, quote(_plain_entry(entry))))
    return editor.build()
