"""Reads an edited shader, and checks that it fits where a kernel's own was."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spvdbg import limits
from spvdbg.case.model import Case
from spvdbg.case.names import kernel_name
from spvdbg.case.steps import Launch
from spvdbg.case.values import constant_types, defaulted_constants
from spvdbg.devices.needs import shader_needs
from spvdbg.errors import SpvdbgError
from spvdbg.rules.lint import lint_case, lint_module
from spvdbg.spirv.analysis.pointers import variable_name
from spvdbg.spirv.editor import Editor
from spvdbg.spirv.instruction import quote
from spvdbg.spirv.module import Module
from spvdbg.spirv.reader import load_module, read_module
from spvdbg.spirv.reflect import Binding
from spvdbg.toolchain.programs import ToolFailed, call
from spvdbg.toolchain.spirv_tools import VULKAN_TARGET, Version

_SPIRV_SUFFIXES = (".spv", ".spvasm", ".spirv")
_OTHER_LANGUAGES = (".hlsl", ".slang", ".wgsl", ".cl", ".metal")
_MOST_SAID = 5


@dataclass(frozen=True)
class ShaderFile:
    """SPIR-V, or GLSL with what it takes to compile it."""

    path: str | os.PathLike[str]
    defines: Sequence[str] = ()
    """Each is NAME or NAME=VALUE."""
    includes: Sequence[str | os.PathLike[str]] = ()
    """Folders."""


EditedShader = Module | ShaderFile | str | os.PathLike[str]


@dataclass(frozen=True)
class Replacement:
    original: Module
    entry: str
    kernel: str
    shader: Module
    """Its entry point has the original's name."""
    cautions: tuple[str, ...]
    """Differences of interface that may be meant."""


class DoesNotFit(SpvdbgError):
    """The host would have to change too."""


def file_stem(edited: EditedShader) -> str:
    if isinstance(edited, Module):
        return ""
    return Path(edited.path if isinstance(edited, ShaderFile) else edited).stem


def replacement_for(launches: Sequence[Launch], edited: EditedShader, case: Case | None = None) -> Replacement:
    """The launches share a shader. With no case, nothing is known of the host but what that shader asks of it."""
    first = launches[0]
    shader = _with_entry(_module(edited, first.shader.version), first.entry)
    problems = list(_broken_rules(launches, shader, case, is_whole=False))
    cautions: list[str] = []
    for old in {each.specialization: each for each in launches}.values() if not problems else ():
        new = replace(old, shader=shader)
        problems += [*_binding_problems(old, new), *_scalar_problems(old, new)]
        cautions += _cautions(old, new, is_host_known=bool(case and case.enabled))
    if case and not problems:
        problems += _broken_rules(launches, shader, case, is_whole=True)
    if problems:
        said = " ".join(list(dict.fromkeys(problems))[:_MOST_SAID])
        raise DoesNotFit(
            f"The edited shader does not fit in the kernel's place. {said} "
            "Check that it is for this kernel, and has the macros of the original's build."
        )
    return Replacement(first.shader, first.entry, kernel_name(first), shader, tuple(dict.fromkeys(cautions)))


def _module(edited: EditedShader, version: Version) -> Module:
    if isinstance(edited, Module):
        return edited
    file = edited if isinstance(edited, ShaderFile) else ShaderFile(edited)
    path = Path(file.path)
    if path.suffix.lower() in _OTHER_LANGUAGES:
        raise SpvdbgError(f"{path} is not GLSL, which is all that spvdbg compiles. Compile it, and give the .spv file.")
    if path.suffix.lower() not in _SPIRV_SUFFIXES:
        return _compiled(file, version)
    if file.defines or file.includes:
        raise SpvdbgError(f"{path} is compiled already, so -D and -I would do nothing. Leave them out, or give GLSL.")
    return load_module(path)


def _compiled(file: ShaderFile, version: Version) -> Module:
    """For the same version of SPIR-V as the original, and with its source and names."""
    path = Path(file.path)
    if not path.is_file():
        raise SpvdbgError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Name GLSL or SPIR-V.")
    limits.SHADER_BYTES.check(path.stat().st_size, path)
    if missing := [each for each in file.includes if not Path(each).is_dir()]:
        raise SpvdbgError(f"{missing[0]} is not a folder. Give -I the folder that holds the included files.")
    words = ["-fshader-stage=compute", "-g", f"--target-env={VULKAN_TARGET[version].partition('spv')[0]}"]
    words += ["--target-spv=spv{}.{}".format(*version), *(f"-D{each}" for each in file.defines)]
    words += [f"-I{os.fspath(each)}" for each in file.includes]
    name = path.absolute() if str(path).startswith("-") else path  # or it would be an option
    try:
        return read_module(call("glslc", *words, name, "-o", "-"), str(path))
    except ToolFailed as error:
        errors = "\n".join(f"  {line}" for line in error.complaint.splitlines()[:_MOST_SAID])
        raise SpvdbgError(
            f"{path} does not compile:\n{errors}\nCorrect it, or give its macros with -D and its folders with -I."
        ) from None


def _with_entry(shader: Module, entry: str) -> Module:
    """GLSL calls its one entry point `main`, whatever the host asks for."""
    if entry in shader.entry_points:
        return shader
    if len(shader.entry_points) != 1:
        present = ", ".join(shader.entry_points) or "none"
        raise DoesNotFit(f"The edited shader has no compute entry point {entry!r}: it has {present}. Name it so.")
    editor = Editor(shader)
    for position, each in shader.find("OpEntryPoint"):
        if each.operands[0] == "GLCompute":
            editor.replace(position, each.with_operand(2, quote(entry)))
    return editor.build()


def _broken_rules(launches: Sequence[Launch], shader: Module, case: Case | None, *, is_whole: bool) -> Iterator[str]:
    """Those that the original keeps: the shader's own, or with `is_whole` the launches' too."""

    def broken(module: Module) -> dict[str, str]:
        if case and is_whole:
            found = lint_case(case.with_steps(replace(each, shader=module) for each in launches), None)
        else:
            found = lint_module(module, case.enabled if case else None)
        return {each.rule: each.message for each in found if not each.is_note}

    if new := broken(shader):
        old = broken(launches[0].shader)
        yield from (message for rule, message in new.items() if rule not in old)


def _descriptors(launch: Launch, binding: Binding) -> int:
    type_ = launch.specialised.pointee(binding.variable)
    return type_.length if type_.kind == "array" else 1


def _binding_problems(old: Launch, new: Launch) -> Iterator[str]:
    known = {(each.set or 0, each.binding or 0): each for each in old.interface.bindings}
    supplied = {(each.set, each.binding) for each in old.views}
    for each in new.interface.bindings:
        place = each.set or 0, each.binding or 0
        where = f"{variable_name(new.shader, each.variable)} at set {place[0]}, binding {place[1]}"
        if (original := known.get(place)) is None:
            if place not in supplied:
                yield f"It uses {where}, and the original has nothing there."
        elif original.kind != each.kind:
            yield f"It has a {each.noun} for {where}, and the original has a {original.noun}."
        elif _descriptors(new, each) > _descriptors(old, original):
            yield f"It has {_descriptors(new, each)} buffers for {where}, and the original has fewer."


def _scalar_problems(old: Launch, new: Launch) -> Iterator[str]:
    given = max(len(old.push_constants), old.interface.push_constant_bytes)
    if (wanted := new.interface.push_constant_bytes) > given:
        yield f"It has {wanted} bytes of push constants, and the host passes {given}."
    theirs = constant_types(old.shader)
    for spec_id, dtype in constant_types(new.shader).items():
        if theirs.get(spec_id, dtype).removeprefix("u") != dtype.removeprefix("u"):
            yield f"Its specialization constant {spec_id} is {dtype}, and the original's is {theirs[spec_id]}."


def _cautions(old: Launch, new: Launch, *, is_host_known: bool) -> Iterator[str]:
    if (size := new.interface.workgroup_size) != old.interface.workgroup_size:
        yield (
            f"Its workgroup size is {size}, and the original's is {old.interface.workgroup_size}. "
            "The host launches as many workgroups as before."
        )
    theirs = {each.offset: each.dtype for each in old.interface.push_constants}
    for each in new.interface.push_constants:
        if each.used and (dtype := theirs.get(each.offset, "nothing")) != each.dtype:
            yield f"Its push constant at byte {each.offset} is {each.dtype}, where the original has {dtype}."
    set_by_host = dict(old.specialization).keys() & defaulted_constants(replace(old, specialization=())).keys()
    if lost := sorted(set_by_host - constant_types(new.shader).keys()):
        yield f"It has no specialization constant {', '.join(map(str, lost))}, which the host sets for the original."
    if new.shader.version > old.shader.version:
        yield "It is SPIR-V {}.{}, and the original is {}.{}.".format(*new.shader.version, *old.shader.version)
    had = {each.what for each in shader_needs(old.shader)}
    if not is_host_known and (more := [each.what for each in shader_needs(new.shader) if each.what not in had]):
        yield f"It needs {' and '.join(more)}, which the original doesn't. The program's device must have that enabled."
