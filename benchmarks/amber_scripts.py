"""Reads a compute test in AmberScript or VkScript as a case, and the checks on its result."""

import operator
import re
import subprocess
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from spvdbg.case.buffers import Buffer, linked
from spvdbg.case.images.formats import FORMATS
from spvdbg.case.images.model import BoundSampler, Image, ImageView, Sampler
from spvdbg.case.model import Case, Enabled
from spvdbg.case.steps import Copy, HostWrite, Launch, View
from spvdbg.spirv.module import Module
from spvdbg.toolchain.programs import find

_SCALARS = {"": "float32", "float": "float32", "double": "float64", "d": "float64", "int": "int32", "uint": "uint32"}
_PREFIXES = {"i": "int", "u": "uint", "f": "float"}
_RELATIONS = {"EQ": "eq", "NE": "ne", "LT": "lt", "LE": "le", "GT": "gt", "GE": "ge"}
_RELATIONS |= {"==": "eq", "~=": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_VULKAN = {"spv1.0": "1.0", "spv1.5": "1.2", "spv1.6": "1.3"}


class Unreadable(Exception):
    pass


class Format:
    """A scalar, a vector or a matrix, with its padding."""

    def __init__(self, name, std140=False):
        self.texels = FORMATS.get(name)
        if self.texels:
            name = f"vec{self.texels.elements}<{self.texels.dtype}>"
        shape = re.fullmatch(r"(\w*?)(?:(vec|mat)(\d)(?:x(\d))?(?:<(\w+)>)?)?(?:_t)?(\[\])?", name)
        scalar, kind, count, rows, component, is_array = shape.groups()
        scalar = re.sub(r"^[iuf](?=\d*$)", lambda letter: _PREFIXES[letter[0]], component or scalar)
        self.dtype = np.dtype(_SCALARS.get(scalar, scalar))
        self._rows, columns = int(rows or count or 1), int(count) if kind == "mat" else 1
        self.components, self._room = self._rows * columns, self._rows + (self._rows == 3)
        if std140 and (is_array or kind == "mat"):
            self._room = max(self._room, 16 // self.dtype.itemsize)

    @property
    def texel_format(self):
        """For an image or a texel buffer, a vector stands for the format with such channels."""
        numeric = {"f": "SFLOAT", "i": "SINT", "u": "UINT"}[self.dtype.kind]
        channels = "".join(f"{each}{8 * self.dtype.itemsize}" for each in "RGBA"[: self.components])
        return self.texels or FORMATS[f"{channels}_{numeric}"]

    def parsed(self, words):
        def bits(word):
            if self.dtype.kind == "f" and "0x" not in word.lower():
                number = np.array(float(word), self.dtype)
                if self.dtype == np.float16 and abs(float(number)) > abs(float(np.float32(word))):
                    number = np.nextafter(number, np.float16(0))  # Amber truncates
                return int(number.view(f"u{self.dtype.itemsize}"))
            return (int(word, 16) if "0x" in word.lower() else int(word.partition(".")[0])) % 256**self.dtype.itemsize

        return np.array(list(map(bits, words)), f"u{self.dtype.itemsize}").view(self.dtype)

    def places(self, count):
        return np.arange(count) // self._rows * self._room + np.arange(count) % self._rows

    def padded(self, values):
        array = np.zeros(-(-values.size // self._rows) * self._room, self.dtype)
        array[self.places(values.size)] = values
        return array


@dataclass
class Script:
    path: Path
    arrays: dict = field(default_factory=dict)
    ranges: dict = field(default_factory=dict)
    steps: list = field(default_factory=list)
    checks: list = field(default_factory=list)
    """Each takes the final buffers, and says whether they are right."""

    @property
    def case(self):
        buffers = {name: Buffer.of(each) for name, each in self.arrays.items()} | self.ranges
        is_robust = "DEVICE_FEATURE robustBufferAccess" in self.path.read_text()
        enabled = Enabled(frozenset({"robustBufferAccess"})) if is_robust else None
        return Case(linked(buffers), (), enabled=enabled).with_steps(self.steps)

    def kept(self, name):
        """A copy of a buffer as it is at this step."""
        self.arrays[copy := f"{name}@{len(self.steps)}"] = np.zeros_like(self.arrays[name])
        self.steps.append(Copy(name, copy, self.arrays[name].nbytes))
        return copy

    def expect(self, name, layout, offset, relation, words, tolerance):
        is_half = layout.dtype == np.float16  # Amber truncates data to halves, but not what is expected of them.
        copy, wanted = self.kept(name), (Format("float") if is_half else layout).parsed(words)

        def check(buffers):
            data = buffers[copy].tobytes()[int(offset) :]
            got = np.frombuffer(data, layout.dtype, len(data) // layout.dtype.itemsize)[layout.places(wanted.size)]
            if _RELATIONS[relation] != "eq" or layout.dtype.kind != "f":
                return getattr(operator, _RELATIONS[relation])(got, wanted).all()
            amount = float(tolerance.rstrip("%"))
            return np.allclose(got, wanted, *((amount / 100, 0) if "%" in tolerance else (0, amount)), equal_nan=True)

        self.checks.append(check)

    def shader(self, language, source, target=None):
        text = self.path.read_text()
        is_newer = "spirv1p4" in self.path.parts or re.search("KHR_spirv_1_4|memory_explicit_layout", text)
        target = target or ("spv1.4" if is_newer else "spv1.3" if "subgroup" in text.lower() else "spv1.0")
        versions = f"--target-env=vulkan{_VULKAN.get(target, '1.1')}", f"--target-spv={target}"
        commands = {
            "GLSL": [find("glslc"), "-fshader-stage=compute", *versions],
            "SPIRV-ASM": [find("spirv-as"), "--target-env", target],
        }
        if language == "SPIRV-BIN":
            return Module.from_binary(source)
        if language not in commands:
            raise Unreadable(f"its shader is {language}")
        done = subprocess.run([*commands[language], "-o", "-", "-"], input=source, capture_output=True)
        if done.returncode:
            raise Unreadable(f"its shader does not compile: {done.stderr.decode().splitlines()[0]}")
        return Module.from_binary(done.stdout)


def _statements(text):
    return filter(None, map(str.split, re.sub(r"#.*", "", text).replace("\\\n", " ").splitlines()))


def _after(words, key, default=None):
    return words[words.index(key) + 1] if key in words else default


def _numbers_after(words, key):
    return list(
        map(int, takewhile(lambda each: each[-1].isdigit(), words[words.index(key) + 1 :] if key in words else []))
    )


class _AmberScript:
    """A method for each statement that matters here."""

    def __init__(self, script, text):
        self._script, self._shaders, self._formats, self._pipelines = script, {}, {}, {}
        self._images, self._samplers = {}, {}
        text = re.sub(r"^\s*SHADER ([^\n]* FILE [^\n]*)()", self._shader, text, flags=re.M)
        text = re.sub(r"^\s*SHADER ([^\n]*)\n(.*?)^\s*END\b", self._shader, text, flags=re.M | re.S)
        text = re.sub(
            r"\bDATA\s(.*?)\bEND\b",
            lambda data: f"DATA {' '.join(data[1].split())}",
            re.sub("#.*", "", text),
            flags=re.S,
        )
        text = re.sub(r"REPEAT (\d+)(.*?)\bEND\b", lambda body: body[2] * int(body[1]), text, flags=re.S)
        for keyword, *words in _statements(text):
            getattr(self, f"_on_{keyword.lower()}", lambda *_: None)(*words)

    def _file(self, name):
        return next(each / name for each in self._script.path.parents if (each / name).exists())

    def _shader(self, match):
        _, name, language, *words = match[1].split()
        source = self._file(_after(words, "FILE")).read_bytes() if "FILE" in words else match[2].encode()
        self._shaders[name] = self._script.shader(language, source, _after(words, "TARGET_ENV"))
        return ""

    def _on_buffer(self, name, _, type_, *words):
        layout = self._formats[name] = Format(type_, "STD140" in words)
        count = int(_after(words, "SIZE", 0)) * layout.components
        if "BINARY" in words:
            values = np.fromfile(self._file(words[-1]), layout.dtype)
        elif "TEXT" in words:
            values = layout.parsed([word for line in _statements(self._file(words[-1]).read_text()) for word in line])
        elif "DATA" in words:
            values = layout.parsed(words[words.index("DATA") + 1 :])
        else:
            first, step = layout.parsed(
                [_after(words, "FILL") or _after(words, "SERIES_FROM"), _after(words, "INC_BY", "0")]
            )
            values = first + step * np.arange(count).astype(layout.dtype)
        self._script.arrays[name] = layout.padded(values)

    def _on_image(self, name, _, type_, *words):
        sizes = (_after(words, each) for each in ("WIDTH", "HEIGHT", "DEPTH"))
        extent = tuple(int(each) for each in sizes if each)
        contents = words if {"FILL", "DATA", "SERIES_FROM"} & set(words) else (*words, "FILL", "0")
        self._on_buffer(name, _, type_, "SIZE", str(np.prod(extent)), *contents)
        self._images[name] = Image(self._formats[name].texel_format, extent)

    def _on_sampler(self, name, *words):
        modes = (_after(words, f"ADDRESS_MODE_{each}", "repeat").replace("_", "-") for each in "UVW")
        self._samplers[name] = Sampler(
            *(_after(words, each, "nearest") for each in ("MAG_FILTER", "MIN_FILTER")),
            address_modes=tuple(modes),
            unnormalized="UNNORMALIZED_COORDS" in words,
            min_lod=float(_after(words, "MIN_LOD", 0)),
            max_lod=float(_after(words, "MAX_LOD", 1)),
        )

    def _on_pipeline(self, _, name):
        self._name = name

    def _on_derive_pipeline(self, name, _, parent):
        self._name, self._pipelines[name] = name, self._pipelines[parent]

    def _change(self, **changes):
        self._pipelines[self._name] = replace(self._pipelines[self._name], **changes)

    def _on_attach(self, shader, *words):
        given = (words[at + 1 : at + 5] for at, word in enumerate(words) if word == "SPECIALIZE")
        values = tuple((int(id_), Format(type_).parsed([value]).tobytes()) for id_, _, type_, value in given)
        entry = _after(words, "ENTRY_POINT", "main")
        self._pipelines[self._name] = Launch(self._shaders[shader], entry, (1, 1, 1), (), specialization=values)

    def _on_fully_populated(self, state):
        self._change(full_subgroups=state == "on")

    def _bind_samplers(self, names, words):
        place = int(_after(words, "BINDING")), int(_after(words, "DESCRIPTOR_SET"))
        bound = (BoundSampler(self._samplers[name], *place, element) for element, name in enumerate(names))
        self._change(samplers=(*self._pipelines[self._name].samplers, *bound))

    def _on_bind(self, what, *words):
        if what.startswith("SAMPLER"):
            self._bind_samplers(words[: words.index("DESCRIPTOR_SET")], words)
            return
        names, script = words[: words.index("AS")], self._script
        if "SAMPLER" in words:
            self._bind_samplers([_after(words, "SAMPLER")] * len(names), words)
        if _after(words, "AS") == "push_constant":
            self._change(push_constants=script.arrays[names[0]].tobytes())
            return
        place = int(_after(words, "BINDING")), int(_after(words, "DESCRIPTOR_SET"))
        views = [each for each in self._pipelines[self._name].views if each[1:3] != place]
        lists = (
            _numbers_after(words, key) + [0] * len(names) for key in ("OFFSET", "DESCRIPTOR_OFFSET", "DESCRIPTOR_RANGE")
        )
        for element, (name, dynamic, fixed, size) in enumerate(zip(names, *lists, strict=False)):
            size = size if size > 0 else script.arrays[name].nbytes - dynamic - fixed
            script.ranges[part := f"{name}+{dynamic + fixed}:{size}"] = Buffer(
                "uint8", (size,), memory=name, offset=dynamic + fixed
            )
            texels = ImageView.whole(self._images[name]) if "image" in _after(words, "AS") else None
            if "texel" in _after(words, "AS"):
                texels = ImageView.of_buffer(self._formats[name].texel_format, size)
            views.append(View(part, *place, element, texels))
        self._change(bindings=tuple(views))

    def _on_run(self, *words):
        name, *groups = words[-4:]
        self._script.steps.append(replace(self._pipelines[name], groups=tuple(map(int, groups))))

    def _on_expect(self, name, kind, first, *words):
        if kind == "EQ_BUFFER":
            one, other = self._script.kept(name), self._script.kept(first)
            self._script.checks.append(lambda buffers: buffers[one].tobytes() == buffers[other].tobytes())
        elif "EQ_RGBA" in words:
            x, y, _, width, height, _, *colour = (int(each) if each.isdigit() else 0 for each in (first, *words))
            copy, shape = self._script.kept(name), self._images[name].shape
            self._script.checks.append(
                lambda buffers: (buffers[copy].reshape(shape)[y : y + height, x : x + width] == colour).all()
            )
        else:
            at = next(at for at, word in enumerate(words) if word in _RELATIONS)
            self._script.expect(
                name, self._formats[name], first, words[at], words[at + 1 :], _after(words, "TOLERANCE", "1e-6")
            )


def _read_vkscript(script, text):
    sections = dict(re.findall(r"^\[([a-z ]+)\]\s*\n(.*?)(?=^\[[a-z ]+\]\s*$|\Z)", text, re.M | re.S))
    heading = next(each for each in sections if each.startswith("compute shader"))
    language, source = (
        {"shader": "GLSL", "spirv": "SPIRV-ASM", "hex": "SPIRV-BIN"}[heading.split()[-1]],
        sections[heading],
    )
    shader = script.shader(
        language, bytes(int(each, 16) for each in source.split()) if "hex" in heading else source.encode()
    )
    entry, pushed, tolerance, views = "main", bytearray(), "1e-6", {}

    def buffer(place, size):
        group, _, binding = place.rpartition(":")
        name = f"buffer{int(group or 0)}_{binding}"
        views[name], known = View(name, int(binding), int(group or 0)), script.arrays.get(name, np.zeros(0, "u1"))
        script.arrays[name] = np.zeros(max(size, known.size), "u1")
        return name

    for words in _statements(sections.get("test", "")):
        match words:
            case ["ssbo", place, size]:
                buffer(place, int(size))
            case ["ssbo", place, "subdata", type_, offset, *values] | ["uniform", "ubo", place, type_, offset, *values]:
                data = (layout := Format(type_, words[0] == "uniform")).padded(layout.parsed(values)).view("u1")
                script.steps.append(HostWrite(buffer(place, int(offset) + data.size), data, int(offset)))
            case ["uniform", type_, offset, *values]:
                data = (layout := Format(type_)).padded(layout.parsed(values)).tobytes()
                pushed = pushed.ljust(int(offset), b"\0")
                pushed[int(offset) : int(offset) + len(data)] = data
            case ["compute", "entrypoint", entry]:
                pass
            case ["compute", *groups]:
                script.steps.append(Launch(shader, entry, tuple(map(int, groups)), (*views.values(),), bytes(pushed)))
            case ["tolerance", tolerance, *_]:
                pass
            case ["probe", "ssbo", type_, place, offset, relation, *values]:
                script.expect(
                    buffer(place, 0), Format(type_), offset, relation, values, tolerance if relation == "~=" else "1e-6"
                )


def read_script(path):
    script, text = Script(path), path.read_text()
    (_read_vkscript if "[compute shader" in text else _AmberScript)(script, text)
    return script
