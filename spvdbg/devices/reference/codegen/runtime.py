"""Makes LLVM assembly of runtime.ll."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from string import Template

from spvdbg.devices.reference.arena import Stop
from spvdbg.devices.reference.checking import endless, races
from spvdbg.devices.reference.checking.undefined import taint
from spvdbg.devices.reference.codegen.emit import FINISHED
from spvdbg.devices.reference.plan import Trait

NOTE = 1 << 31
"""In a race's record: the accesses agreed on the value."""

_CONSTANTS = {
    **{each.name: each.value for each in Stop},
    **{name: each.value for name, each in Trait.__members__.items()},
    "FINISHED": FINISHED,
    "NOTE": NOTE,
    "FLAG_BITS": races.FLAG_BITS,
    "SITE_SHIFT": taint.SITE_SHIFT,
    "REPEATS": endless.REPEATS,
    "OVER_BUDGET": endless.OVER_BUDGET,
    "LAST_OF_ROUND": endless.ROUND - 1,
    "WARM_UP": endless.WARM_UP,
    "WATCHED": endless.LAST_WATCHED - endless.WARM_UP,
}
_SOURCE = Path(__file__).with_suffix(".ll").read_text(encoding="utf-8")
_FIELD_USE = re.compile(r"%(arena|the)\.([a-z_]+)")
FIELDS = tuple(dict.fromkeys(field for _, field in _FIELD_USE.findall(_SOURCE)))
"""Every arena begins with these."""


@cache
def functions() -> dict[str, str]:
    """By name. One that mentions $type is there for each integer type."""
    found = {}
    for function in re.findall(r"^define .*?^}", _SOURCE, re.MULTILINE | re.DOTALL):
        for type_ in ("i8", "i16", "i32", "i64") if "$type" in function else ("",):
            text = Template(function).substitute(
                _CONSTANTS, type=type_, narrow="bitcast" if type_ == "i64" else "trunc"
            )
            found[text[text.index("@") + 1 : text.index("(")]] = text.replace(
                "start:\n", f"start:\n{_prologue(text)}", 1
            )
    return found


def _prologue(function: str) -> str:
    uses = dict.fromkeys(_FIELD_USE.findall(function))
    fields = dict.fromkeys(field for _, field in uses)
    addresses = (f"%arena.{each} = getelementptr i64, ptr %arena, i64 {FIELDS.index(each)}\n" for each in fields)
    values = (f"%the.{field} = load i64, ptr %arena.{field}\n" for how, field in uses if how == "the")
    return "".join([*addresses, *values])


def assembly(helpers: Iterable[str], *, private: bool) -> str:
    """`run`, the helpers, and all that they call. If private, only `run` can be called from outside."""
    names = list(dict.fromkeys(["run", *sorted(helpers)]))
    for name in names:
        called = dict.fromkeys(re.findall(r"@([\w.]+)\(", functions()[name]))
        names += [each for each in called if each in functions() and each not in names]
    others = (functions()[name].replace("define", "define internal" if private else "define", 1) for name in names[1:])
    return "\n".join(["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)", functions()["run"], *others])
