"""Puts the records of a launch into words."""

from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import numpy_dtype
from spvdbg.case.images.model import ImageView
from spvdbg.case.steps import Launch
from spvdbg.devices.outcome import Finding, FindingKind
from spvdbg.devices.reference.checking import endless
from spvdbg.devices.reference.checking.undefined import taint
from spvdbg.devices.reference.codegen.emit import FINISHED
from spvdbg.devices.reference.codegen.runtime import NOTE
from spvdbg.devices.reference.dispatch import Dispatch
from spvdbg.devices.reference.plan import PUSH_CONSTANTS, Site, Trait, geometry_of
from spvdbg.spirv.reflect import Triple, unflattened

MOST_FINDINGS = 100
Record = dict[str, int]


class Describer:
    def __init__(self, dispatch: Dispatch, launch: Launch, index: int, buffers: list[str]) -> None:
        """`buffers` names each view's."""
        self._dispatch, self._launch, self._index, self._buffers = dispatch, launch, index, buffers
        self._kernel, self._module = dispatch.kernel, launch.shader
        self._reversed = "reverse-order" in self._kernel.plan.quirks
        self._records = {each["key"]: each for each in dispatch.records()}
        self._left: dict[int, set[int]] = {}

    def findings(self) -> list[Finding]:
        """The checks of one instruction's components, and of its inlined copies, make one finding."""
        merged: dict[tuple[object, ...], Finding] = {}
        for key, record in self._records.items():
            site = self._kernel.sites[key >> 32]
            if site.kind in _DESCRIPTIONS and not _is_over_budget(site, record):
                finding = _DESCRIPTIONS[site.kind](self, site, record, key & 0xFFFFFFFF)
                identity = finding.kind, frozenset({finding.position, finding.other})
                first = merged.setdefault(identity, finding)
                if first is not finding:
                    merged[identity] = replace(first, count=first.count + finding.count)
        kept = [each for (_, pair), each in merged.items() if not (each.is_note and ("race", pair) in merged)]
        harmful = {each.position for each in kept if each.kind in ("unwritten-read", "undefined-result")}
        kept = [each for each in kept if not (each.kind == "harmless-undefined" and each.position in harmful)]
        foremost = set(sorted(kept, key=lambda each: (each.kind != "endless-loop", each.is_note))[:MOST_FINDINGS])
        return [each for each in kept if each in foremost]

    def why_unfinished(self) -> str:
        """For a launch that was stopped although nothing shows that it would never end."""
        for key, record in self._records.items():
            if _is_over_budget(site := self._kernel.sites[key >> 32], record):
                return (
                    f"{self._loop(site)} was stopped after {record['b']:,} iterations in {self._who(record)}. "
                    "It may only be long, and a larger --timeout allows it more"
                )
        return f"the launch was stopped after {self._dispatch.seconds:.1f} s. A larger --timeout allows it more"

    def _workgroup(self, ordinal: int) -> Triple:
        return unflattened(
            self._dispatch.workgroups - 1 - ordinal if self._reversed else ordinal, self._dispatch.groups
        )

    def _invocation(self, index: int) -> Triple:
        return unflattened(index, self._launch.interface.workgroup_size)

    def _who(self, record: Record) -> str:
        return f"invocation {self._invocation(record['invocation'])} of workgroup {self._workgroup(record['ordinal'])}"

    def _buffer(self, site: Site) -> str | None:
        return None if site.view is None else self._buffers[site.view]

    def _texels(self, site: Site) -> ImageView | None:
        views = self._launch.views
        return views[site.view].texels if site.view is not None and site.view < len(views) else None

    def _part(self, site: Site, index: int) -> str:
        """An element of an access's variable, in words."""
        if (texels := self._texels(site)) is None:
            return f"element {index}"
        assert site.access and site.view is not None
        offset = index * numpy_dtype(site.access.dtype).itemsize - self._kernel.plan.views[site.view].offset
        return texels.image.describe_byte(offset)

    def _memory(self, site: Site) -> str:
        label = self._module.label(site.variable or 0)
        if site.slot == PUSH_CONSTANTS:
            return f"the push constants {label}"
        way = "by its address" if site.variable is None else f"%{site.variable}"
        return f"{self._named_buffer(site)} ({way})" if self._buffer(site) else label

    def _named_buffer(self, site: Site) -> str:
        texels = self._texels(site)
        return f"{'image' if texels and texels.kind != 'buffer' else 'buffer'} {self._buffer(site)}"

    def _name(self, position: int) -> str:
        instruction = self._module.instructions[position]
        name = instruction.literal_at(1) if instruction.opcode == "OpExtInst" else instruction.opcode
        if instruction.result is not None:
            return f"%{instruction.result} {name}"
        return (
            f"{name} to %{instruction.ids[0]}" if "Store" in name or name in ("OpCopyMemory", "OpImageWrite") else name
        )

    def _located(self, site: Site, record: Record) -> Finding:
        """All that the kinds have in common."""
        return Finding(
            "race",
            self._index,
            "",
            site.position,
            variable=site.variable,
            buffer=self._buffer(site),
            workgroup=self._workgroup(record["ordinal"]),
            invocation=self._invocation(record["invocation"]),
            count=record["count"],
        )

    def _out_of_bounds(self, site: Site, record: Record, _: int) -> Finding:
        if texels := self._texels(site):
            return self._outside_image(site, record, texels)
        index, length = record["a"], record["b"]
        room = f"has only {length:,} elements" if length else "is too small to hold it"
        message = f"{self._name(site.position)} {site.text} index {index} of {self._memory(site)}, which {room}"
        found = self._located(site, record)
        kind: FindingKind = "robust-overrun" if site.kind == "robust" else "out-of-bounds"
        return replace(found, kind=kind, message=f"{message}, in {self._who(record)}", index=index)

    def _outside_image(self, site: Site, record: Record, view: ImageView) -> Finding:
        x, y, z = np.array([record["a"], record["a"] >> 32, record["b"]]).astype(np.int32).tolist()
        level, image_type = record["c"], self._module.pointee(site.variable or 0).image_type
        assert image_type
        dimensions, (*extent, planes) = image_type.dimensions, geometry_of(view)[:3]
        place = f"texel ({', '.join(map(str, (x, y, z)[:dimensions]))})" if dimensions > 1 else f"texel {x}"
        if 0 <= level < len(view.levels):
            room = "×".join(str(max(each >> level, 1)) for each in (*extent, planes)[:dimensions]) + " texels"
        else:
            room = f"levels 0 to {len(view.levels) - 1}"
        if image_type.is_arrayed or image_type.dim == "Cube":
            place, room = f"{place} of layer {(x, y, z)[dimensions]}", f"{room}, in {planes} layers"
        if level:
            place += f" at level {level}"
        message = f"{self._name(site.position)} {site.text} {place} of {self._memory(site)}, which has only {room}"
        kind: FindingKind = "out-of-bounds"
        if site.kind == "robust":
            kind = "robust-overrun" if view.kind == "buffer" else "outside-image"
        message += f", in {self._who(record)}"
        if kind == "outside-image":
            message += "; Vulkan discards it" if site.text == "writes" else "; under robustImageAccess it gets zeros"
        return replace(self._located(site, record), kind=kind, message=message, index=x)

    def _out_of_range(self, site: Site, record: Record, _: int) -> Finding:
        texels, value = self._texels(site), _shown(record["a"], site.formats[0])
        assert texels
        format_ = texels.format
        kind: FindingKind = "texel-overflow" if format_.is_integer else "clamped-texel"
        codes = format_.codes(next(each for each in format_.channels if each.bits == record["b"]))
        held = f"{codes[0]:,} to {codes[-1]:,}" if format_.is_integer else f"{-1 if format_.is_signed else 0} to 1"
        message = (
            f"{self._name(site.position)} writes {value} to {self._memory(site)} in {self._who(record)}, "
            f"and {format_.name} holds only {held}"
        )
        return replace(self._located(site, record), kind=kind, message=message, values=(value,))

    def _stray(self, site: Site, record: Record, _: int) -> Finding:
        message = (
            f"{self._name(site.position)} {site.text} through a pointer that leads into none of the launch's buffers"
        )
        return replace(self._located(site, record), kind="out-of-bounds", message=f"{message}, in {self._who(record)}")

    def _race(self, site: Site, record: Record, other_key: int) -> Finding:
        earlier, index, stamp = self._kernel.sites[other_key & ~NOTE], _element(site, record["a"]), record["b"]
        other = {
            "invocation": self._kernel.stamp.invocation(stamp),
            "ordinal": (stamp >> self._dispatch.ordinal_shift) - 1,
        }
        values = (_shown(record["c"], site.access.dtype),) if site.access and site.text.endswith("writes") else ()
        between = "no barrier between them" if other["ordinal"] == record["ordinal"] else "nothing to order them"
        if site.access and earlier.access:
            if site.access.atomic and earlier.access.atomic:
                between = "a scope that does not include both"
            elif earlier.access.traits & Trait.NOT_RELEASED or site.access.traits & Trait.NOT_ACQUIRED:
                between = "an access that is private, or is not made available or visible, which no barrier orders"
        message = (
            f"{self._name(site.position)} {site.text} {self._part(site, index)} of {self._memory(site)} "
            f"in {self._who(record)}, "
            f"and {self._name(earlier.position)} {earlier.text} it in {self._who(other)}, with {between}"
        )
        return replace(
            self._located(site, record),
            kind="same-value-race" if other_key & NOTE else "race",
            message=f"{message}; the writes all store the same value" if other_key & NOTE else message,
            other=earlier.position,
            index=index,
            other_workgroup=self._workgroup(other["ordinal"]),
            other_invocation=self._invocation(other["invocation"]),
            values=values,
        )

    def _undefined(self, sink: Site, record: Record, _: int) -> Finding:
        number, invocation, index = taint.parts(record["a"])
        origin = self._kernel.sites[number]
        reached = f"{self._named_buffer(sink)} ({self._name(sink.position)})" if sink.access else sink.text
        if origin.kind == "unwritten":
            first, index = record | {"invocation": invocation}, _element(origin, index)
            nobody = "the host does not pass" if origin.slot == PUSH_CONSTANTS else "nothing has written"
            read = f"{self._part(origin, index)} of {self._memory(origin)}"
            start = f"reads {read}, which {nobody}, in {self._who(first)}, and the"
            found = replace(self._located(origin, first), kind="unwritten-read", index=index)
        else:
            first = self._records.get(number << 32, record)
            values = tuple(_shown(first[field], dtype) for field, dtype in zip("abc", origin.formats, strict=False))
            operands = f"for {' and '.join(values)} " if values else ""
            start = f"is undefined when {origin.text} (first {operands}in {self._who(first)}), and such a"
            found = replace(self._located(origin, first), kind="undefined-result", values=values)
        where = "" if self._who(record) == self._who(first) else f" in {self._who(record)}"
        message = f"{self._name(origin.position)} {start} value reaches {reached}{where}"
        if sink.kind == "passing" and not (sink.slot is not None and number in self._left_in(sink.slot)):
            why = "it is written over" if sink.access else "nothing that is stored depends on that"
            found, message = replace(found, kind="harmless-undefined"), f"{message}, but {why}"
        return replace(
            found,
            message=message,
            other=sink.position,
            other_workgroup=self._workgroup(record["ordinal"]),
            other_invocation=self._invocation(record["invocation"]),
            count=record["count"],
        )

    def _left_in(self, slot: int) -> set[int]:
        """The sites whose undefined values a buffer still holds."""
        if slot not in self._left:
            taints = self._dispatch.shadow(f"taints{slot}").view(np.int64)
            self._left[slot] = set(np.unique(taints[taints != 0] >> taint.SITE_SHIFT).tolist())
        return self._left[slot]

    def _undefined_behaviour(self, site: Site, record: Record, _: int) -> Finding:
        values = tuple(_shown(record[field], dtype) for field, dtype in zip("abc", site.formats, strict=False))
        operands = f"for {' and '.join(values)} " if values else ""
        message = (
            f"running {self._name(site.position)} is undefined behaviour when {site.text} "
            f"(first {operands}in {self._who(record)})"
        )
        return replace(self._located(site, record), kind="undefined-result", message=message, values=values)

    def _divergent_barrier(self, site: Site, record: Record, _: int) -> Finding:
        vector, (wait, missing), here = record["a"], divmod(record["b"], 1 << 32), record["c"]
        lane = vector * self._kernel.plan.width + ((missing & -missing).bit_length() - 1 if wait == here else 0)
        absent = record | {"invocation": self._launch.interface.invocations - 1 - lane if self._reversed else lane}
        instead = "has returned" if wait == FINISHED else "takes another path"
        message = f"not every invocation reaches this OpControlBarrier: {self._who(absent)} {instead}"
        return replace(self._located(site, absent), kind="divergent-barrier", message=message)

    def _loop(self, site: Site) -> str:
        before = self._module.instructions[site.position :: -1]
        return (
            f"the loop at {self._module.label(next(each.result or 0 for each in before if each.opcode == 'OpLabel'))}"
        )

    def _endless_loop(self, site: Site, record: Record, _: int) -> Finding:
        if record["a"] == endless.REPEATS:
            why = f"after {record['b']:,} iterations, it repeats an earlier state, and so goes round in a circle"
        else:
            why = f"its counter moves by multiples of {record['c']}, and so steps over the one value that would end it"
        message = f"{self._loop(site)} never ends in {self._who(record)}: {why}"
        return replace(self._located(site, record), kind="endless-loop", message=message, count=1)


_DESCRIPTIONS = {
    "bounds": Describer._out_of_bounds,
    "robust": Describer._out_of_bounds,
    "range": Describer._out_of_range,
    "stray": Describer._stray,
    "access": Describer._race,
    "behaviour": Describer._undefined_behaviour,
    "sink": Describer._undefined,
    "passing": Describer._undefined,
    "barrier": Describer._divergent_barrier,
    "loop": Describer._endless_loop,
}


def _is_over_budget(site: Site, record: Record) -> bool:
    return site.kind == "loop" and record["a"] == endless.OVER_BUDGET


def _element(site: Site, index: int) -> int:
    """Counted in scalars from the start of the variable."""
    assert site.access
    return (index * site.access.stride + site.access.offset) // numpy_dtype(site.access.dtype).itemsize


def _shown(bits: int, dtype: str) -> str:
    return str(np.array(bits).astype(f"u{numpy_dtype(dtype).itemsize}").view(dtype)[()])
