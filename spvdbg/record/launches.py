"""Turns a journal's dispatches into launches."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.case.buffers import Address
from spvdbg.case.images.model import BoundSampler, ImageView, Sampler
from spvdbg.case.model import Enabled
from spvdbg.case.names import shortened
from spvdbg.case.recording import Recorded
from spvdbg.case.steps import HostWrite, Launch, View, bindings_of
from spvdbg.case.values import constant_sizes
from spvdbg.errors import SpvdbgError
from spvdbg.record.dtypes import addressed_dtype, binding_dtypes
from spvdbg.record.enabled import of_device, of_pipeline
from spvdbg.record.images import JournalImages, smallest_view, texel_format
from spvdbg.record.journal import Event, Journal, Unfollowed, Use, text_of
from spvdbg.record.memories import Memories
from spvdbg.record.misuses import misuses
from spvdbg.spirv.analysis.pointers import variable_name
from spvdbg.spirv.module import Module
from spvdbg.spirv.reader import read_module
from spvdbg.spirv.reflect import Binding, reflect, whole_words

_VARYING_SUBGROUPS, _FULL_SUBGROUPS = 1, 2  # VkPipelineShaderStageCreateFlagBits
_LONGEST_NAME = 64
_UNIFORM_RANGE = 16384  # which every device allows


class _Labelled(NamedTuple):
    dtype: str
    label: str


class _Recipe(NamedTuple):
    """What all the launches of a pipeline share."""

    launch: Launch
    enabled: Enabled
    missized: tuple[tuple[int, int], ...]
    bindings: dict[tuple[int, int], _Labelled] | None
    """By set and binding, those that its entry point uses. None if it can't be told."""


class Launches:
    def __init__(self, journal: Journal, memories: Memories, images: JournalImages, device: str) -> None:
        self._journal, self._memories, self._images, self._device = journal, memories, images, device
        self._image_names: dict[int, str] = {}
        self._shaders: dict[int, Module | str] = {}
        self._recipes: dict[int, _Recipe] = {}

    def as_made(self, event: Event) -> tuple[Launch, Enabled]:
        if event.gap:
            raise Unfollowed(event.gap)
        recipe, pushed = self._recipe(event.pipeline), bytes.fromhex(event.hex)
        origin = ("name", text_of(event.name)), ("label", text_of(event.label))
        launch = replace(
            recipe.launch,
            groups=event.groups,
            first_group=event.first_group,
            bindings=bindings_of(self._views(event, recipe)),
            push_constants=pushed,
            addresses=self.addresses(np.frombuffer(pushed, np.uint8), 0, 4, event),
            samplers=tuple(self._samplers(event, recipe)),
            origin=tuple(each for each in origin if each[1]),
        )
        return launch, recipe.enabled

    def recorded(self, event: Event, launch: Launch, number: int, results: tuple[HostWrite, ...] | None) -> Recorded:
        indirect = next((self._range(each, "uint32", "groups") for each in event.uses if each.role == "indirect"), None)
        places = {(each.set, each.binding) for each in launch.views}
        overlong = tuple(
            (*each.place[:2], each.excess) for each in event.uses if each.excess and each.place[:2] in places
        )
        recipe = self._recipe(event.pipeline)
        has_views = recipe.bindings is not None and any(each.texels for each in launch.views)
        misused = misuses(self._journal, event, launch, recipe.enabled) if has_views else ()
        return Recorded(number, results, indirect, overlong, recipe.missized, misused)

    def for_compiling(self, event: Event) -> tuple[Launch, Enabled]:
        """Of a shader or a pipeline: no workgroups, and zeros for all that it asks for."""
        recipe = self._recipe(event.id)
        launch = recipe.launch
        views: dict[tuple[int, int, int], View] = {}
        samplers: dict[tuple[int, int, int], BoundSampler] = {}
        if recipe.bindings is None:
            return launch, recipe.enabled
        for each in launch.interface.bindings:
            set_, binding, type_ = each.set or 0, each.binding or 0, launch.specialised.pointee(each.variable)
            elements = range(type_.length if type_.kind == "array" else 1)
            if each.needs_sampler:
                samplers |= {(set_, binding, at): BoundSampler(Sampler(), binding, set_, at) for at in elements}
            if each.kind != "sampler":
                name, texels = self._blank(each, recipe.bindings[set_, binding])
                views |= {(set_, binding, at): View(name, binding, set_, at, texels) for at in elements}
        launch = replace(launch, bindings=bindings_of(views.values()), samplers=tuple(samplers.values()))
        return replace(launch, push_constants=bytes(whole_words(launch.interface.push_constant_bytes))), recipe.enabled

    def _blank(self, binding: Binding, labelled: _Labelled) -> tuple[str, ImageView | None]:
        if binding.image is None:
            return self._memories.apart(bytes(_UNIFORM_RANGE), *labelled, is_shared=False), None
        texels = smallest_view(binding.image)
        return self._memories.blank_image(texels.image, labelled.label), texels

    def _shader(self, id_: int) -> Module:
        if id_ not in self._shaders:
            try:
                self._shaders[id_] = read_module(self._journal.bytes_of(self._journal.objects[id_]).tobytes(), "it")
            except SpvdbgError as error:
                self._shaders[id_] = f"a shader that can't be read: {error}"
        if isinstance(shader := self._shaders[id_], str):
            raise Unfollowed(shader)
        return shader

    def _recipe(self, id_: int) -> _Recipe:
        """Of a pipeline, or of a shader that never got as far as one."""
        if id_ in self._recipes:
            return self._recipes[id_]
        pipeline = self._journal.objects[id_]
        if text_of((device := self._journal.objects[pipeline.device]).name) != self._device:
            raise Unfollowed("work on a second kind of device")
        shader = self._shader(pipeline.shader or id_)
        entry = text_of(pipeline.entry) if pipeline.shader else next(iter(shader.entry_points), "main")
        bindings, enabled = _bindings(shader, entry), of_device(device)
        if (own := enabled if bindings is None else of_pipeline(pipeline, enabled, shader, entry)) is None:
            raise Unfollowed("a pipeline whose storage and uniform buffers differ in robustness")
        given, sizes = {each.id: bytes.fromhex(each.hex) for each in pipeline.constants}, constant_sizes(shader)
        missized = tuple((key, len(each)) for key, each in given.items() if len(each) != sizes.get(key, len(each)))
        given |= {key: given[key].ljust(sizes[key], b"\0")[: sizes[key]] for key, _ in missized}
        launch = Launch(
            shader,
            entry,
            (0, 0, 0),
            (),
            specialization=tuple(given.items()),
            subgroup_size=pipeline.subgroup_size or None,
            full_subgroups=bool(pipeline.stage_flags & _FULL_SUBGROUPS),
            varying_subgroups=bool(pipeline.stage_flags & _VARYING_SUBGROUPS),
        )
        return self._recipes.setdefault(id_, _Recipe(launch, own, missized, bindings))

    def _views(self, event: Event, recipe: _Recipe) -> Iterator[View]:
        uses = {each.place: each for each in event.uses if each.role == "bound"}
        for (set_, binding, element), use in sorted(uses.items()):  # A range is named after its first binding.
            if found := _used(event, recipe, set_, binding):
                name, texels = self._viewed(use, found)
                yield View(name, binding, set_, element, texels)
        for block in event.blocks:
            if block.hex and (found := _used(event, recipe, block.set, block.binding)):
                yield View(self._memories.apart(bytes.fromhex(block.hex), *found), block.binding, block.set)

    def _viewed(self, use: Use, labelled: _Labelled) -> tuple[str, ImageView | None]:
        if use.view:
            return self.image_name(use), self._images.view(use)
        if not use.format:
            return self._range(use, *labelled), None
        texels = ImageView.of_buffer(texel_format(use.format), use.size)
        whole_texels = msgspec.structs.replace(use, size=texels.image.nbytes or use.size)
        return self._range(whole_texels, texels.format.dtype, labelled.label), texels

    def _samplers(self, event: Event, recipe: _Recipe) -> Iterator[BoundSampler]:
        for each in event.samplers:
            set_, binding, element = each.place
            if _used(event, recipe, set_, binding):
                yield BoundSampler(self._images.sampler(each.id), binding, set_, element)

    def image_name(self, use: Use) -> str:
        """Of all of the image that a use is part of. It is named after its first binding."""
        if use.memory not in self._image_names:
            whole = self._images.whole(use)
            span, label = self._memories.span(whole), name_of(use, self._image_label(use.memory))
            try:
                name = self._memories.image(span, self._images.image(use), label)
            except Unfollowed:  # Its launches are left out, but copies may still pass through it.
                name = self._memories.range(span, "uint8", label)
            self._image_names[use.memory] = name
        return self._image_names[use.memory]

    def _image_label(self, memory: int) -> str:
        if memory in self._first_bound:
            event, use = self._first_bound[memory]
            with suppress(Unfollowed):
                if found := _used(event, self._recipe(event.pipeline), *use.place[:2]):
                    return found.label
        return "image"

    @cached_property
    def _first_bound(self) -> dict[int, tuple[Event, Use]]:
        """By the memory of each image."""
        events = (each.event for each in reversed(self._journal.steps))
        return {use.memory: (event, use) for event in events for use in reversed(event.uses) if use.view}

    def _range(self, use: Use, dtype: str, label: str) -> str:
        return self._memories.range(self._memories.span(use), dtype, name_of(use, label))

    def addresses(self, data: Array, first: int, stride: int, launch: Event) -> tuple[Address, ...]:
        """Those among the bytes that lead into a buffer which the launch can reach."""
        reachable = sorted((each for each in launch.uses if each.address), key=lambda each: -each.size)
        if not reachable or data.size < first + 8:
            return ()
        try:
            dtype = addressed_dtype(self._recipe(launch.pipeline).launch.shader)
        except Unfollowed:  # The launch is left out.
            return ()
        words = np.ndarray(((data.size - first - 8) // stride + 1,), "<u8", data, first, (stride,))
        low, high = min(each.address for each in reachable), max(each.address + each.size for each in reachable)
        found: list[Address] = []
        for index in np.flatnonzero((words >= low) & (words <= high)).tolist():
            word, at = int(words[index]), first + index * stride
            within = [each for each in reachable if 0 <= word - each.address <= each.size]
            if within and not (found and at < found[-1].at + 8):
                # The end of one may be the start of the next.
                use = min(within, key=lambda each: word == each.address + each.size)
                found.append(Address(at, self._range(use, dtype, "addressed"), word - use.address))
        return tuple(found)


def _used(launch: Event, recipe: _Recipe, set_: int, binding: int) -> _Labelled | None:
    """A set that is reused keeps bindings that this entry point has no use for."""
    if recipe.bindings is None:
        return _Labelled("uint32", f"binding{binding}")
    found = recipe.bindings.get((set_, binding))
    if found and found.label == f"binding{binding}" and launch.name:  # The kernel's name tells more.
        return found._replace(label=f"{shortened(text_of(launch.name), _LONGEST_NAME)}.{found.label}")
    return found


def name_of(use: Use, otherwise: str) -> str:
    """A long debug name is a description, which some libraries give to each buffer that the program didn't name."""
    return text_of(use.name) if 0 < len(use.name) <= _LONGEST_NAME else otherwise


def _bindings(shader: Module, entry: str) -> dict[tuple[int, int], _Labelled] | None:
    try:
        dtypes, bindings = binding_dtypes(shader, entry), reflect(shader, entry).bindings
    except SpvdbgError:  # lint says what is wrong with it
        return None
    found = {}
    for each in bindings:
        place, name = (each.set or 0, each.binding or 0), variable_name(shader, each.variable)
        label = name if name and not name.startswith("%") else f"binding{place[1]}"
        found[place] = _Labelled(dtypes.get(place, "uint32"), label)
    return found
