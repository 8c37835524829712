"""The bugs that docs/tvm-bugs.md lists, and how a diagnosis is seen to meet one. To add one, add a row."""

import re
from dataclasses import replace
from typing import NamedTuple

from spvdbg.diagnose.diagnosis import Diagnosis, Source
from spvdbg.stages.names import SCHEDULE
from spvdbg.tvm import registry

_GENERATOR = ("codegen",)
_OLDER = ("0.26",)


class KnownBug(NamedTuple):
    name: str
    """Of its script in examples/tvm_bugs/."""
    title: str
    way_round: str
    culprits: tuple[str, ...]
    """The passes in which it shows, or the kind of stage."""
    releases: tuple[str, ...] = ("0.26", "0.27")
    lost: str = ""
    """A pattern that the statement has before the pass, and not after."""
    given: str = ""
    """One that the function has before the pass, or in its name."""
    statement: str = ""
    """One that the wrong statement has."""
    operation: str = ""
    """One for the instruction at fault."""
    primitive: str = ""
    """One for the step of the schedule that is at fault."""


_CAST_OF_A_LOAD = r"T\.u?int\d+\((T\.u?int\d+\()?\w+\[[^]]*\]\)+"
_NARROWING_CAST = KnownBug(
    "narrowing_cast",
    "A value that is cast to another integer type is taken to keep its range, though it may wrap",
    "Reinterpret the bits in place of the cast.",
    ("tirx.StmtSimplify", "s_tir.StmtSimplify"),
    lost=rf"[<>]=? {_CAST_OF_A_LOAD}|{_CAST_OF_A_LOAD} [<>]|[<>]=? T\.int64\(T\.u?int(8|16)\(",
)
"""It is in the analysis of ranges, which several passes rely on. Each has a row."""

KNOWN_BUGS = (
    _NARROWING_CAST,
    _NARROWING_CAST._replace(lost="", statement=rf"\w\[{_CAST_OF_A_LOAD}\]", operation="OpLoad"),
    _NARROWING_CAST._replace(culprits=("tirx.NarrowDataType",), lost=r"T\.int64\(T\.uint\d+\(\w+\["),
    _NARROWING_CAST._replace(
        culprits=("tirx.LowerIntrin",), lost=rf"(//|%) {_CAST_OF_A_LOAD}|{_CAST_OF_A_LOAD}[^,]* (//|%)"
    ),
    KnownBug(
        "nested_modulo",
        "The index `i % 16 % 5` is simplified to `i % 5`",
        "Write the inner remainder as `i & 15`.",
        ("tirx.FlattenBuffer", "tirx.StmtSimplify"),
        _OLDER,
        lost=r"% \d+ % \d+",
    ),
    KnownBug(
        "circular_pad",
        "In an index such as `(i % 4 + 1) % 2` or `(i % 12 + 3) // 4`, the offset is moved or lost",
        "Write the outer remainder as `& 1`, or pad with `concat`.",
        ("tirx.FlattenBuffer",),
        lost=r"% \d+ [+-] \d+\) (%|//) \d+",
    ),
    KnownBug(
        "reversed_division",
        "The index `(23 - i) // 4` is simplified to `i // -4 + 5`",
        "Write it as `5 - i // 4`.",
        ("tirx.FlattenBuffer",),
        statement=r"// -\d",
        given=r"\d\)? - \w+\) // ",
    ),
    KnownBug(
        "narrowed_shift",
        "An int64 index becomes int32, though it is shifted by 32 or more",
        "Limit the shift to 31.",
        ("tirx.NarrowDataType",),
        _OLDER,
        operation="OpShift",
    ),
    KnownBug(
        "self_comparison",
        "`x == x` is folded to true, though x may be a NaN",
        "Test the bits for a NaN.",
        ("tirx.StmtSimplify", "s_tir.StmtSimplify"),
        lost=r"(\w+\[[^]]*\]) [=!]= \1",
    ),
    KnownBug(
        "overflowing_extreme",
        "`max(a, b) - a` becomes `max(0, b - a)`, which may overflow where the first doesn't",
        "Write it with `if_then_else`.",
        ("tirx.StmtSimplify", "s_tir.StmtSimplify"),
        lost=r"T\.(max|min)\([^()]*\) - | - T\.(max|min)\(",
        statement=r"T\.(max|min)\((0, .* - |.* - .*, 0\))",
    ),
    KnownBug(
        "dropped_disjunct",
        "With the simplifier's options for booleans, `a or b` of two loaded booleans becomes `a`, as does `a and b`",
        "Leave those options off.",
        ("tirx.StmtSimplify", "s_tir.StmtSimplify"),
        _OLDER,
        lost=r"\w+\[[^]]*\]\)? (or|and) (T\.bool\()?\w+\[[^]]*\][,)]",
    ),
    KnownBug(
        "float8_zero",
        "Widening a float8 takes zero and subnormals for normal numbers",
        "Look the 256 values up in a table.",
        ("tirx.FP8ComputeLegalize",),
        statement=r"<< 1 >> \d",
    ),
    KnownBug(
        "float8_in_let",
        "In a `let`, a float8 or a bfloat16 is taken as the integer that holds its bits",
        "Write the value where it is used.",
        ("tirx.FP8StorageLegalize", "tirx.BF16StorageLegalize"),
        given=r"T\.let",
    ),
    KnownBug(
        "match_cast_storage",
        "A tensor's storage is given away while a `match_cast` of it is still needed",
        "Use the tensor itself, or let FuseOps fuse its readers.",
        ("StaticPlanBlockMemory",),
        _OLDER,
        given=r"R\.match_cast",
    ),
    KnownBug(
        "matmul_order",
        "Any `permute_dims` between two matmuls is taken for a transpose",
        "Leave the pass out.",
        ("AdjustMatmulOrder",),
        _OLDER,
        given=r"R\.permute_dims\(\w+, axes=\[",
    ),
    KnownBug(
        "matmul_order_type",
        "Reordered matmuls lose their `out_dtype`",
        "Leave the pass out.",
        ("AdjustMatmulOrder",),
        _OLDER,
        lost=r'out_dtype="\w+"',
    ),
    KnownBug(
        "matmul_of_sum",
        "A matmul of a sum loses its `out_dtype`",
        "Leave the pass out.",
        ("ExpandMatmulOfSum",),
        lost=r'out_dtype="\w+"',
    ),
    KnownBug(
        "take_after_matmul",
        "A take loses its `mode`, and the matmul its `out_dtype`",
        "Leave the pass out.",
        ("ReorderTakeAfterMatmul",),
        _OLDER,
        lost=r'mode="(clip|wrap)"|out_dtype="\w+"',
    ),
    KnownBug(
        "unit_reduction",
        "`reverse_compute_inline` into a reduction of length 1 loses its sum",
        "Write a matmul whose inner size is 1 as a multiplication.",
        ("ApplyDefaultSchedule", SCHEDULE),
        given=r"T\.init\(\)",
        primitive="reverse_compute_inline",
    ),
    KnownBug(
        "uneven_pooling",
        "`adaptive_avg_pool2d` restarts its sum on each row, if only the last axis doesn't divide evenly",
        "Pool the even axis first, with `avg_pool2d`.",
        ("definition",),
        _OLDER,
        given="adaptive_avg_pool2d",
    ),
    KnownBug(
        "not_equal_nan",
        "In SPIR-V, `a != b` is false if either is a NaN",
        "Use `==`, with the branches exchanged.",
        _GENERATOR,
        _OLDER,
        operation="OpFOrdNotEqual",
    ),
    KnownBug(
        "negative_power",
        "`pow` of a negative number becomes GLSL's Pow, which is undefined there",
        "Raise the magnitude, and put the sign back.",
        (*_GENERATOR, "tirx.LowerIntrin"),
        _OLDER,
        operation="^Pow$",
    ),
    KnownBug(
        "half_erf",
        "`erf` of float16 is up to 4% off, and can pass 1",
        "Take it in float32.",
        ("tirx.LowerIntrin",),
        _OLDER,
        lost=r"T\.erf\(",
        given='"float16"',
    ),
    KnownBug(
        "huge_divisor",
        "An int64 index that is divided by a constant past 32 bits is simplified as if by that constant's low bits",
        "Pass the divisor as an argument.",
        ("tirx.StmtSimplify",),
        _OLDER,
        lost=r"// \d{10,}",
    ),
    KnownBug(
        "cumsum_race",
        "The GPU's `cumsum` reads shared memory that another thread is writing",
        "Multiply by a triangular matrix of ones.",
        ("definition",),
        _OLDER,
        given="cumsum",
        statement=r"shared_buf.* \+ shared_buf",
    ),
    KnownBug(
        "scatter_overread",
        "`slice_scatter` reads past the end of its update",
        "Join slices with `concat`.",
        ("definition",),
        statement=r"^T_take\w*\[.*\] = \w+\[.*compute\w*\[",
        operation="OpLoad",
    ),
    KnownBug(
        "shared_locals",
        "A local buffer that is declared outside its threads is shared by all of them, as in `cumprod`",
        "Declare it inside the threads. For a scan, use `cumsum` along the last axis.",
        ("tirx.SplitHostDevice",),
        given=r"(?m)^    \w+ = T\.alloc_local\(",
    ),
    KnownBug(
        "signed_remainder",
        "A remainder of a negative number becomes OpSRem, which Vulkan leaves undefined there",
        "Take the remainder of the magnitude, as an unsigned integer.",
        _GENERATOR,
        _OLDER,
        operation="OpSRem",
    ),
    KnownBug(
        "pipelined_exchange",
        "A software pipeline keeps one copy of shared memory that threads exchange values in",
        "Don't pipeline that loop.",
        ("s_tir.InjectSoftwarePipeline",),
        _OLDER,
        given='scope="shared"',
    ),
    KnownBug(
        "divergent_barrier",
        "A barrier is put inside a branch that only some threads take, once a loop with a guarded tail is unrolled",
        "Don't unroll that loop.",
        ("s_tir.ThreadSync",),
        _OLDER,
        given=r"if threadIdx_\w < \d+:",
        operation="OpControlBarrier",
    ),
    KnownBug(
        "reduction_overrun",
        "A reduction across threads loses its guard, and writes past the end of the result",
        "Schedule it with another rule than dlight's GEMV.",
        ("s_tir.LowerCrossThreadReduction",),
        _OLDER,
        statement="= cross_thread_",
        operation="OpStore",
    ),
)


def known_bug_in(found: Diagnosis, version: str) -> KnownBug | None:
    """Only where the stage search has named the culprit, and the code has the bug's form."""
    source = found.source
    if source is None or found.verdict not in ("wrong-codegen", "undefined-behaviour", "definition-mismatch"):
        return None
    release, operations = ".".join(version.split(".")[:2]), _operations_at_fault(found)
    possible = (each for each in KNOWN_BUGS if release in each.releases and _has_form(source, each))
    return next((each for each in possible if any(re.search(each.operation, one) for one in operations)), None)


def _has_form(source: Source, bug: KnownBug) -> bool:
    if (source.pass_name or source.stage) not in bug.culprits or not re.search(bug.primitive, source.primitive or ""):
        return False
    if bug.lost and len(re.findall(bug.lost, source.before)) <= len(re.findall(bug.lost, source.statement)):
        return False
    return bool(
        re.search(bug.given, f"{source.function} {source.scripts[0]}") and re.search(bug.statement, source.statement)
    )


def _operations_at_fault(found: Diagnosis) -> list[str]:
    """With none, only an empty pattern matches."""
    if found.shader and found.positions:
        return [found.shader.instructions[each].operation for each in found.positions[:1]]
    faults = (each for each in found.also_seen.findings if not each.is_note)
    located = (each for each in faults if each.position is not None)
    return [found.case.launches[each.launch].shader.instructions[each.position or 0].operation for each in located] or [
        ""
    ]


def with_known_bug(found: Diagnosis) -> Diagnosis:
    if (bug := known_bug_in(found, registry.import_tvm().__version__)) is None:
        return found
    said = f"This looks like `{bug.name}` in spvdbg's docs/tvm-bugs.md. {bug.title}.\nA way round it: {bug.way_round}"
    return replace(found, overview=replace(found.overview, context={**found.overview.context, "Known bug": said}))
