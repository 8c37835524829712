"""Writes a case: in format 1 if it is small and that can express it, else in format 2, or with images 3."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from spvdbg.case.arrays import Array, random_fill
from spvdbg.case.blobs import SMALLEST_MAPPED, store, store_whole_file
from spvdbg.case.buffers import Address, Buffer
from spvdbg.case.folder import EXPECTED, INPUTS, MANIFEST, ORIGINS, RECORDING, STAGES
from spvdbg.case.images.entries import image_entry, sampler_entry, view_entry
from spvdbg.case.manifest import (
    AddressEntry,
    BarrierStep,
    BufferEntry2,
    CopyStep,
    EnabledEntry,
    FillStep,
    HostWriteStep,
    LaunchStep,
    Manifest,
    RecordedEntry,
    RecordingFile,
    StepEntry,
    TransitionEntry,
    format_manifest,
    to_format_1,
)
from spvdbg.case.model import Case
from spvdbg.case.names import kernel_name
from spvdbg.case.npz import LARGE_FILE, write_arrays
from spvdbg.case.recording import Recording
from spvdbg.case.steps import Barrier, Copy, Fill, HostWrite, Launch, Step, View
from spvdbg.case.values import specialization_value
from spvdbg.output import BLOBS, publishing
from spvdbg.spirv.module import Module

_LONGEST_STEM = 100
_RESERVED_ON_WINDOWS = re.compile("con|prn|aux|nul|(com|lpt)[0-9]", re.IGNORECASE)
CASE_FILES = (MANIFEST, INPUTS, EXPECTED, ORIGINS, RECORDING, STAGES, BLOBS)
_MOST_HEX_BYTES = 256


def save_case(case: Case, folder: str | os.PathLike[str]) -> None:
    """Makes `folder` this case, without overwriting files that spvdbg didn't write."""
    with publishing(Path(folder)) as staging:
        write_case(case, staging)


def write_case(case: Case, folder: Path, *, prefer_format_1: bool = False) -> None:
    """Into a folder that is the caller's own. `prefer_format_1` is for another program to read, whatever the size."""
    folder.mkdir(parents=True, exist_ok=True)
    files = shader_files(case)
    for shader, name in files.items():
        (folder / name).write_bytes(shader.binary)
    buffers = {name: _buffer_entry(each, seed) for seed, (name, each) in enumerate(case.buffers.items())}
    for name, image in case.images.items():
        buffers[name].image = image_entry(image)
    steps = [_step_entry(each, files, folder, bool(case.recording)) for each in case.steps]
    enabled = None
    if case.enabled:
        enabled = EnabledEntry(tuple(sorted(case.enabled.features)), tuple(sorted(case.enabled.extensions)))
    manifest = Manifest(2, buffers, steps, enabled, case.rtol, case.atol)

    inputs = {
        name: each.data for name, each in case.memories.items() if each.data is not None and buffers[name].fill is None
    }
    expected = dict(case.expected)
    is_large = sum(each.nbytes for each in (*inputs.values(), *expected.values())) >= LARGE_FILE
    if (is_large and not prefer_format_1) or to_format_1(manifest) is None:
        for name in _large(inputs):
            buffers[name].blob = store(inputs.pop(name), folder / BLOBS)
        for name in _large(expected):
            if (expected[name].dtype, expected[name].shape) == (case.buffers[name].numpy_dtype, buffers[name].shape):
                buffers[name].expected_blob = store(expected.pop(name), folder / BLOBS)

    (folder / MANIFEST).write_bytes(format_manifest(manifest))
    for name, arrays in ((INPUTS, inputs), (EXPECTED, expected)):
        if arrays:
            write_arrays(folder / name, arrays)
    if any(each.origin for each in case.launches):
        (folder / ORIGINS).write_bytes(msgspec.json.encode([dict(each.origin) for each in case.launches]))
    if case.stages:
        (folder / STAGES).write_bytes(case.stages)
    if case.recording:
        (folder / RECORDING).write_bytes(msgspec.json.encode(_recording_file(case.recording, folder)))


def shader_files(case: Case) -> dict[Module, str]:
    """A safe and distinct file name for each shader, after its kernel."""
    files: dict[Module, str] = {}
    taken: set[str] = set()
    for shader, index in case.first_launches.items():
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", kernel_name(case.launches[index]))[:_LONGEST_STEM] or "shader"
        stem = f"_{stem}" if _RESERVED_ON_WINDOWS.fullmatch(stem) else stem
        files[shader] = f"{stem}-{case.number_of(index)}.spv" if stem.lower() in taken else f"{stem}.spv"
        taken.add(stem.lower())
    return files


def _large(arrays: dict[str, Array]) -> list[str]:
    return [name for name, each in arrays.items() if each.nbytes >= SMALLEST_MAPPED]


def _buffer_entry(buffer: Buffer, seed: int) -> BufferEntry2:
    shape = tuple(map(int, buffer.shape))
    if buffer.memory is not None:  # its contents are its memory's
        return BufferEntry2(buffer.dtype, shape, memory=buffer.memory, offset=int(buffer.offset))
    return BufferEntry2(
        buffer.dtype,
        shape,
        buffer.fill if _fill_holds(buffer, seed) else None,
        unwritten=() if buffer.unwritten is None or buffer.data is None else _runs(buffer.unwritten),
        addresses=_address_entries(buffer.addresses),
    )


def _fill_holds(buffer: Buffer, seed: int) -> bool:
    """A random fill depends on the buffer's place in the case, which may have changed."""
    if buffer.fill != "random":
        return buffer.fill is None or bool(np.isfinite(float(buffer.fill)))
    return bool(np.array_equal(buffer.contents(), random_fill(buffer.numpy_dtype, buffer.shape, seed)))


def _runs(mask: Array) -> tuple[tuple[int, int], ...]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return tuple(zip(edges[::2], edges[1::2], strict=True))


def _address_entries(addresses: Iterable[Address]) -> tuple[AddressEntry, ...]:
    return tuple(AddressEntry(*each) for each in addresses)


def _step_entry(step: Step, files: dict[Module, str], folder: Path, in_recording: bool) -> StepEntry:
    match step:
        case Launch():
            names = tuple(each.buffer for each in step.views[: _named_alone(step)])
            return LaunchStep(
                files[step.shader],
                step.entry,
                step.groups,
                names,
                step.push_constants.hex(),
                tuple(map(view_entry, step.views[len(names) :])),
                _address_entries(step.addresses),
                {key: specialization_value(step.shader, key, data) for key, data in step.specialization},
                step.subgroup_size,
                step.full_subgroups,
                step.varying_subgroups,
                step.first_group if any(step.first_group) else None,
                tuple(sorted(step.disabled)),
                tuple(map(sampler_entry, step.samplers)),
            )
        case Copy():
            offsets, layouts = (step.source_offset, step.target_offset), (step.source_layout, step.target_layout)
            return CopyStep(step.source, step.target, step.size, *offsets, step.repeats, *layouts)
        case Fill() if step.texel:
            return FillStep(step.target, step.offset, step.size, texel=step.texel.hex(), layout=step.layout)
        case Fill():
            return FillStep(step.target, step.offset, step.size, word=step.word, layout=step.layout)
        case HostWrite():
            return _write_entry(step, folder, in_recording)
        case Barrier():
            return BarrierStep(
                step.source_stages,
                step.source_access,
                step.target_stages,
                step.target_access,
                step.buffers,
                tuple(TransitionEntry(*each) for each in step.transitions),
            )


def _named_alone(launch: Launch) -> int:
    return next((at for at, each in enumerate(launch.bindings) if isinstance(each, View)), len(launch.bindings))


def _write_entry(write: HostWrite, folder: Path, in_recording: bool) -> HostWriteStep:
    entry = HostWriteStep(write.target, write.offset, addresses=_address_entries(write.addresses))
    if in_recording and (stored := store_whole_file(write.data, folder / BLOBS)):
        entry.blob, entry.part = stored
    elif write.data.nbytes <= _MOST_HEX_BYTES:
        entry.hex = write.data.tobytes().hex()
    else:
        entry.blob = store(write.data, folder / BLOBS)
    return entry


def _recording_file(recording: Recording, folder: Path) -> RecordingFile:
    launches = [
        RecordedEntry(
            each.number,
            None if each.results is None else [_write_entry(write, folder, True) for write in each.results],
            each.indirect,
            each.overlong,
            each.missized,
            each.misuses,
        )
        for each in recording.launches
    ]
    return RecordingFile(
        dict(recording.device),
        launches,
        recording.commands,
        dict(recording.gaps),
        recording.remarks,
        recording.cut_short,
        recording.queues,
        recording.host_accesses,
        recording.invalid_transfers,
        recording.fresh_images,
    )
