"""How a program is compiled: the optional passes, the schedule and TVM's settings. Each is a row of a table."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from spvdbg.hunt.programs.choosing import Chooser


class OptionalPass(NamedTuple):
    name: str
    baits: tuple[tuple[str, ...], ...] = ((),)
    """Rows of operators that give it something to do."""
    arguments: str = ""


OPTIONAL_PASSES = (
    OptionalPass(
        "AdjustMatmulOrder", (("matmul", "matmul"), ("matmul", "permute_dims", "matmul"), ("matmul", "weights"))
    ),
    OptionalPass("ExpandMatmulOfSum", (("add", "weights"), ("add", "weights", "add"))),
    OptionalPass("CombineParallelMatmul", (("parallel_matmuls",), ("permute_dims", "parallel_matmuls"))),
    OptionalPass("ReorderTakeAfterMatmul", (("take", "weights"), ("matmul", "take", "weights"))),
    OptionalPass("ReorderPermuteDimsAfterConcat", (("concat_of_transposes",),)),
    OptionalPass("FuseTransposeMatmul", (("linear",), ("permute_dims", "weights"))),
    OptionalPass(
        "ConvertLayout",
        (("conv2d",), ("conv2d", "add", "sum"), ("conv2d", "concat")),
        '{"relax.nn.conv2d": ["NHWC", "OHWI"]}',
    ),
    OptionalPass("EliminateCommonSubexpr", (("twice",),)),
    OptionalPass("CanonicalizeBindings", (("match_cast",), ("split",))),
    OptionalPass("RemoveRedundantReshape", (("reshape", "reshape"),)),
    OptionalPass("FoldConstant", (("add_constants",),)),
    OptionalPass("DecomposeOpsForInference", (("layer_norm",), ("batch_norm",))),
    OptionalPass(
        "DataflowUseInplaceCalls", (("negative", "add"), ("twice", "multiply"), ("reshape", "silu", "add"), ("gated",))
    ),
    OptionalPass("TopologicalSort", (("twice",),), '"breadth-first", "from-outputs"'),
    OptionalPass("DeadCodeElimination"),
    OptionalPass("ToMixedPrecision", (("matmul",), ("conv2d",))),
    OptionalPass("FastMathTransform", (("tanh",), ("softmax",))),
)

_RULES = "dlight.ApplyDefaultSchedule({}dlight.gpu.Fallback())"
DEFAULT_SCHEDULE, PLAIN_SCHEDULE, META_SCHEDULE = "dlight", "dlight's Fallback", "MetaSchedule"
SCHEDULES = {
    DEFAULT_SCHEDULE: "legalize[-1]",
    "dlight's reductions": _RULES.format("dlight.gpu.Reduction(), dlight.gpu.GeneralReduction(), "),
    "dlight's special rules": _RULES.format("dlight.gpu.Transpose(), dlight.gpu.LowBatchGEMV(), dlight.gpu.GEMV(), "),
    PLAIN_SCHEDULE: _RULES.format(""),
    "DefaultGPUSchedule": "tvm.s_tir.transform.DefaultGPUSchedule()",
    META_SCHEDULE: "random_schedules",
}
_SCHEDULE_WEIGHTS = (4, 3, 3, 3, 1, 3)
# TuneContext's own constructor first loads every tensor intrinsic, which takes over a minute.
_RANDOM_SCHEDULES = '''
@tvm.transform.module_pass(opt_level=0, name="MetaSchedule")
def random_schedules(module, _context):
    """For each function, one of the schedules that MetaSchedule might try. Else dlight's Fallback."""
    tuning, target, module = tvm.s_tir.meta_schedule, tvm.target.Target.current(), module.clone()
    for name, function in sorted(module.functions_items(), key=lambda each: each[0].name_hint):
        if not isinstance(function, tvm.tirx.PrimFunc) or function.attrs.get("tirx.is_scheduled"):
            continue
        rules = [each for each in tuning.ScheduleRule.create("cuda") if "Unroll" not in type(each).__name__]
        rules.insert(-1, tuning.schedule_rule.ParallelizeVectorizeUnroll(-1, -1, [0, 8]))
        alone, space = tvm.IRModule({{"main": function}}), tuning.space_generator.PostOrderApply(sch_rules=rules)
        context = tuning._ffi_api.TuneContext(alone, target, space, None, "main", 1, {seed}, lambda *_: None)
        tuning._ffi_api.TuneContextInitialize(context)
        sketches = space.generate_design_space(alone)
        sketch = sketches[{seed} % len(sketches)]
        sketch.enter_postproc()
        if all(each.apply(sketch) for each in space.postprocs):
            schedule = tvm.s_tir.Schedule(alone)
            sketch.trace.apply_to_schedule(schedule, False)
            module[name] = schedule.mod["main"].with_attr("tirx.is_scheduled", True)
    return dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())(module)


'''
_WITHOUT_CHECKS: dict[str, object] = {"tirx.disable_assert": True}
"""The host's checks of its arguments take longer to compile than all the rest."""
_SETTINGS: dict[str, dict[str, object]] = {
    "tirx.StmtSimplify": {
        "transitively_prove_inequalities": True,
        "convert_boolean_to_and_of_ors": True,
        "apply_constraints_to_boolean_branches": True,
    },
    "s_tir.LoopPartition": {"partition_const_loop": True},
    "tirx.UnrollLoop": {"auto_max_step": 16, "auto_max_extent": 4},
    "s_tir.HoistIfThenElse": {"support_block_scope_hoisting": True},
}


@dataclass(frozen=True)
class TrialPipeline:
    settings: tuple[str, ...] = ()
    """The passes of TIR whose options are switched on."""
    optional: tuple[OptionalPass, ...] = ()
    schedule: str = PLAIN_SCHEDULE
    seed: int = 1
    """MetaSchedule's."""
    fuses: bool = True

    @property
    def traits(self) -> list[str]:
        found = [*(f"options of {each}" for each in self.settings), *(each.name for each in self.optional)]
        found += [] if self.schedule == PLAIN_SCHEDULE else [self.schedule]
        return found if self.fuses else [*found, "no fusion"]

    def simpler(self) -> Iterator["TrialPipeline"]:
        if self.schedule != PLAIN_SCHEDULE:
            yield replace(self, schedule=PLAIN_SCHEDULE)
        for dropped in self.settings:
            yield replace(self, settings=tuple(each for each in self.settings if each != dropped))
        for unused in self.optional:
            yield replace(self, optional=tuple(each for each in self.optional if each != unused))
        if not self.fuses:
            yield replace(self, fuses=True)

    def building(self, module: str, is_graph: bool) -> str:
        """Python that defines `build(target)`. `module` is an expression."""
        lines = [f"module = {module}"]
        compiling = "tvm.compile(module, target)"
        if is_graph:
            lines += self._graph_passes()
            compiling = "tvm.compile(module, target, relax_pipeline=tvm.transform.Sequential(passes))"
        config = _WITHOUT_CHECKS | {each: _SETTINGS[each] for each in self.settings}
        lines += [f"with target, tvm.transform.PassContext(config={config}):", f"    return {compiling}"]
        helper = _RANDOM_SCHEDULES.format(seed=self.seed).lstrip() if self.schedule == META_SCHEDULE else ""
        return f"{helper}def build(target):\n" + textwrap.indent("\n".join(lines), "    ")

    def _graph_passes(self) -> Iterator[str]:
        yield "legalize = gpu_generic.legalize_passes(target)"
        yield "passes = ["
        yield from (f"    relax.transform.{each.name}({each.arguments})," for each in self.optional)
        yield "    *gpu_generic.library_dispatch_passes(target),"
        yield "    *legalize[:-1]," if self.fuses else "    relax.transform.LegalizeOps(),"
        yield f"    {SCHEDULES[self.schedule]},"
        yield "    *gpu_generic.dataflow_lower_passes(target),"
        yield "    *gpu_generic.finalize_passes(target),"
        yield "]"


def random_settings(choose: Chooser) -> TrialPipeline:
    return TrialPipeline((choose.rarest("settings", list(_SETTINGS)),) if choose.chance(0.25) else ())


def random_graph_pipeline(choose: Chooser, wanted: str | None, share_with_optional: float) -> TrialPipeline:
    """`wanted` is an optional pass or a schedule that it is to have."""
    optional = tuple(each for each in OPTIONAL_PASSES if each.name == wanted)
    if not optional and choose.chance(share_with_optional):
        with_each_bait = [(each, bait) for each in OPTIONAL_PASSES for bait in each.baits]
        optional = (choose.rarest("optional pass", with_each_bait)[0],)
    schedule = wanted if wanted in SCHEDULES else choose.choices(list(SCHEDULES), _SCHEDULE_WEIGHTS)[0]
    assert schedule
    seed = choose.randint(1, 1 << 20)
    fuses = choose.chance(0.15 if schedule == "DefaultGPUSchedule" else 0.8)  # That stops on most fused functions.
    return replace(random_settings(choose), optional=optional, schedule=schedule, seed=seed, fuses=fuses)
