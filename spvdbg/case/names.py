"""What a person calls a kernel. Most engines call every entry point `main`."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import PureWindowsPath

from spvdbg.case.steps import Launch
from spvdbg.spirv.instruction import unquote
from spvdbg.spirv.module import Module

_LONGEST_SHOWN = 60
_GAP = "..."
_MADE_UP_BY_SLANG = re.compile(r'Unnamed compute pipeline \(program="(.+)"\)')


def kernel_name(launch: Launch) -> str:
    """The pipeline's debug name, else an entry point's own name, else that of the source file."""
    if name := dict(launch.origin).get("name"):
        return made_up[1] if (made_up := _MADE_UP_BY_SLANG.fullmatch(name)) else name
    return launch.entry if launch.entry != "main" else source_stem(launch.shader) or launch.entry


class KernelNames:
    """Give it a program's launches in order. Where shaders share a name, the later ones get a number: `main-3`."""

    def __init__(self) -> None:
        self._given: dict[str, dict[Module, str]] = defaultdict(dict)

    def of(self, launch: Launch, number: int) -> str:
        """`number` is the launch's in the program."""
        name = kernel_name(launch)
        by_shader = self._given[name]
        return by_shader.setdefault(launch.shader, f"{name}-{number}" if by_shader else name)


def label_of(launch: Launch) -> str:
    """The debug label around it, or its layer in a model."""
    origin = dict(launch.origin)
    return origin.get("layer") or origin.get("label", "")


@lru_cache(maxsize=4096)
def source_stem(shader: Module) -> str:
    """Of the file that it was compiled from. Empty if it doesn't say."""
    for _, source in shader.find("OpSource"):
        files = (shader.definition(each) for each in source.ids if each in shader.positions)
        if (file := next(files, None)) and file.opcode == "OpString":
            stem = PureWindowsPath(unquote(file.literal_at(0))).stem  # which takes either kind of slash
            return "" if stem == "<stdin>" else stem
    return ""


def shortened(name: str, longest: int = _LONGEST_SHOWN) -> str:
    """Without its middle, since names that are alike differ at either end."""
    if len(name) <= longest:
        return name
    tail = (longest - len(_GAP)) // 3
    return name[: longest - len(_GAP) - tail] + _GAP + name[-tail:]
