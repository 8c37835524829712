"""Takes from runtime.ll what a kernel needs."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from string import Template

from spvdbg.devices.reference.arena import Arena

_INTEGERS = ("i8", "i16", "i32", "i64")


@cache
def _functions() -> dict[str, str]:
    text = files(__package__).joinpath("runtime.ll").read_text(encoding="utf-8")
    found = {}
    for function in re.findall(r"^define .*?^}", text, re.MULTILINE | re.DOTALL):
        for type_ in _INTEGERS if "$type" in function else ("",):
            typed = function.replace("$type", type_).replace("$narrow", "bitcast" if type_ == "i64" else "trunc")
            found[typed[typed.index("@") + 1 : typed.index("(")]] = typed
    return found


def runtime(helpers: Iterable[str], arena: Arena, constants: Mapping[str, object]) -> str:
    """The scheduler, the helpers and all that they call."""
    names, texts = ["run", *sorted(helpers)], []
    for name in names:
        function = _functions()[name]
        called = dict.fromkeys(re.findall(r"@([\w.]+)\(", function))
        names += [each for each in called if each in _functions() and each not in names]
        fields = dict.fromkeys(re.findall(r"%arena\.(\w+)", function))
        addresses = "".join(
            f"%arena.{each} = getelementptr i8, ptr %arena, i64 {arena.field(each)}\n" for each in fields
        )
        texts.append(function.replace("start:\n", f"start:\n{addresses}", 1))
    return Template("\n".join(texts)).substitute(constants)
