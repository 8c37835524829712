"""Reads a case's buffers: where each lies, what it starts with, and what it should end with."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from spvdbg import limits
from spvdbg.case.arrays import DTYPES, Array, random_fill, raw
from spvdbg.case.buffers import Address, Buffer, Buffers, any_or_none, linked, with_contents
from spvdbg.case.folder import EXPECTED, INPUTS, CaseFolder
from spvdbg.case.images.entries import read_image
from spvdbg.case.images.model import Image
from spvdbg.case.manifest import AddressEntry, BufferEntry2
from spvdbg.case.steps import HostWrite, Step
from spvdbg.case.values import typed
from spvdbg.errors import SpvdbgError, did_you_mean

Entries = dict[str, BufferEntry2]
_ADDRESS_BYTES = 8


def declared_buffers(entries: Entries, source: object) -> dict[str, Buffer]:
    """With no contents yet, so that nothing is set aside for a case that will be refused."""
    limits.BUFFERS.check(len(entries), source)
    for name, entry in entries.items():
        subject = f"{source}: buffer {name!r}"
        if entry.dtype not in DTYPES:
            raise SpvdbgError(f"{subject} has dtype {entry.dtype!r}. {did_you_mean(entry.dtype, DTYPES)}")
        limits.DIMENSIONS.check(len(entry.shape), subject)
        limits.BUFFER_BYTES.check(math.prod(filter(None, entry.shape)), subject)
    buffers = {
        name: Buffer(each.dtype, each.shape, memory=each.memory, offset=each.offset) for name, each in entries.items()
    }
    held: dict[str, list[AddressEntry]] = defaultdict(list)
    for name, entry in entries.items():
        subject = f"{source}: buffer {name!r}"
        _check_place(buffers, name, subject)
        for each in read_addresses(entry.addresses, buffers[name].nbytes, buffers, subject):
            held[entry.memory or name].append(AddressEntry(each.at + entry.offset, each.buffer, each.offset))
    for name, addresses in held.items():
        found = read_addresses(addresses, buffers[name].nbytes, buffers, f"{source}: buffer {name!r}")
        buffers[name] = replace(buffers[name], addresses=found)
    return buffers


def declared_images(entries: Entries, source: object) -> dict[str, Image]:
    found = {name: read_image(each, f"{source}: buffer {name!r}") for name, each in entries.items() if each.image}
    return {name: each for name, each in found.items() if each}


def check_total_size(buffers: Buffers, entries: Entries, steps: Iterable[Step], source: object) -> None:
    """Bytes that stay in blobs take no memory, whether a buffer starts with them or the host writes them later."""
    sizes = {name: buffers[name].nbytes for name, each in entries.items() if each.memory is None and each.blob is None}
    for step in steps:
        if isinstance(step, HostWrite) and (memory := buffers[step.target].memory or step.target) in sizes:
            sizes[memory] = max(sizes[memory] - step.data.size, 0)
    limits.BUFFER_BYTES.check(sum(sizes.values()), source)


def filled_buffers(buffers: Buffers, entries: Entries, folder: CaseFolder, source: object) -> dict[str, Buffer]:
    """Each memory gets its own contents, and then those of its ranges, in the order listed."""
    inputs, result = folder.arrays(INPUTS, buffers), dict(buffers)
    ranges: dict[str, dict[str, Buffer]] = defaultdict(dict)
    given: dict[str, dict[str, Array]] = defaultdict(dict)
    for seed, (name, entry) in enumerate(entries.items()):
        buffer, subject = buffers[name], f"{source}: buffer {name!r}"
        data = _stored(inputs.get(name), entry.blob, buffer, folder, subject, INPUTS)
        if data is None and entry.fill is not None:
            buffer, data = replace(buffer, fill=entry.fill), _fill(buffer, entry, seed, subject)
        if entry.unwritten and (data is None or entry.memory is not None):
            raise SpvdbgError(f"{subject}: `unwritten` is for a memory that has contents of its own. Remove it.")
        if entry.memory is None:
            result[name] = replace(buffer, data=data, unwritten=_mask(entry, buffer.nbytes, subject))
        else:
            ranges[entry.memory][name] = buffers[name]
            given[entry.memory] |= {} if data is None else {name: data}
    for memory, arrays in given.items():
        result[memory] = with_contents({memory: result[memory], **ranges[memory]}, arrays)[memory]
    return linked(result)


def expected_values(buffers: Buffers, entries: Entries, folder: CaseFolder, source: object) -> dict[str, Array]:
    expected = folder.arrays(EXPECTED, buffers)
    for name, entry in entries.items():
        subject = f"{source}: buffer {name!r}"
        data = _stored(expected.get(name), entry.expected_blob, buffers[name], folder, subject, EXPECTED)
        expected |= {} if data is None else {name: data}
    return expected


def named(buffers: Buffers, name: str, subject: str) -> Buffer:
    if name not in buffers:
        raise SpvdbgError(f"{subject} names {name!r}, which is no buffer. {did_you_mean(name, buffers)}")
    return buffers[name]


def size_within(buffers: Buffers, name: str, offset: int, size: int | None, subject: str) -> int:
    """The size of part of a buffer. With none given, the part runs to the buffer's end."""
    whole = named(buffers, name, subject).nbytes
    if offset + (size or 0) > whole:
        part = f"starts at byte {offset:,}" if size is None else f"takes {size:,} bytes from byte {offset:,}"
        raise SpvdbgError(
            f"{subject} {part} of {name!r}, which has only {whole:,}. Offsets and sizes count bytes: "
            f"correct them, or enlarge {name!r}."
        )
    return whole - offset if size is None else size


def read_addresses(entries: Iterable[AddressEntry], room: int, buffers: Buffers, subject: str) -> tuple[Address, ...]:
    addresses = tuple(Address(each.at, each.buffer, each.offset) for each in entries)
    for each in addresses:
        size_within(buffers, each.buffer, each.offset, None, f"{subject}: the address at byte {each.at}")
        if each.at + _ADDRESS_BYTES > room:
            raise SpvdbgError(
                f"{subject} has an address at byte {each.at:,} of only {room:,}. Leave 8 bytes for each address."
            )
    for first, second in pairwise(sorted(each.at for each in addresses)):
        if second < first + _ADDRESS_BYTES:
            raise SpvdbgError(f"{subject} has addresses at bytes {first} and {second}. Leave 8 bytes for each address.")
    return addresses


def _check_place(buffers: Buffers, name: str, subject: str) -> None:
    buffer = buffers[name]
    if buffer.memory is None:
        if buffer.offset:
            raise SpvdbgError(f"{subject} has an offset, but no `memory` that it lies in. Name one.")
        return
    if buffer.memory == name:
        raise SpvdbgError(f"{subject} is its own `memory`. Name the buffer that it lies in, or none.")
    if (outer := named(buffers, buffer.memory, subject)).memory is not None:
        advice = f"Make it a range of {outer.memory!r}, at offset {outer.offset + buffer.offset}."
        if outer.memory == name:
            advice = "Give one of the two no `memory`."
        raise SpvdbgError(f"{subject} is a range of {buffer.memory!r}, which is itself a range. {advice}")
    size_within(buffers, buffer.memory, buffer.offset, buffer.nbytes, subject)


def _stored(
    array: Array | None, blob: str | None, buffer: Buffer, folder: CaseFolder, subject: str, npz: str
) -> Array | None:
    if blob is None:
        return array
    if array is not None:
        raise SpvdbgError(f"{subject} has both a blob and an array in {npz}. Remove one of them.")
    if (data := folder.blob(blob, subject)).nbytes != buffer.nbytes:
        raise SpvdbgError(
            f"{subject} has {buffer.nbytes:,} bytes, but its blob has {data.nbytes:,}. Make the two agree."
        )
    return data.view(buffer.numpy_dtype).reshape(buffer.shape)


def _fill(buffer: Buffer, entry: BufferEntry2, seed: int, subject: str) -> Array:
    if entry.fill is None or entry.fill == "random":
        return random_fill(buffer.numpy_dtype, buffer.shape, seed)
    value = typed([entry.fill], buffer.dtype, subject)
    # Zeros take no memory until they are touched.
    return np.full(buffer.shape, value[0]) if raw(value).any() else np.zeros(buffer.shape, value.dtype)


def _mask(entry: BufferEntry2, size: int, subject: str) -> Array | None:
    if not entry.unwritten:
        return None
    mask, done = np.zeros(size, bool), 0
    for start, stop in sorted(entry.unwritten):
        if not start <= stop <= size:
            raise SpvdbgError(f"{subject}: [{start}, {stop}] is no part of its {size:,} bytes. Give [start, stop].")
        mask[max(start, done) : stop], done = True, max(done, stop)
    return any_or_none(mask)
