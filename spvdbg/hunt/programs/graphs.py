"""A Relax function: a few operators in a row, with the pipeline that compiles it."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from spvdbg.case.arrays import Array
from spvdbg.hunt.programs.choosing import Chooser
from spvdbg.hunt.programs.operators import OPERATORS, GraphOperator
from spvdbg.hunt.programs.pipelines import META_SCHEDULE, TrialPipeline, random_graph_pipeline
from spvdbg.hunt.programs.scalars import UNDEFINED
from spvdbg.hunt.programs.script import array_text
from spvdbg.hunt.programs.sites import DRAWINGS, Drawing, OperatorSite, new_input
from spvdbg.hunt.programs.terms import CONSTANT, INPUT, TrialTerm, in_order, operators_in, smaller_terms
from spvdbg.hunt.programs.values import Number

_BY_NAME = {each.name: each for each in OPERATORS}
_DYNAMIC_SIZE = 7
"""In a dynamic graph, each axis of an input that has this length is symbolic."""
_LONGEST_AXES = {1: 200, 2: 24, 3: 8, 4: 6}
_TRIES = 3
_SHARE_OF_REPEATS, _SHARE_OF_FORKS = 0.15, 0.15
"""Many rewrites of a graph are for one operator that comes twice, in a row or side by side."""
_OFTEN_REWRITTEN = (
    *("permute_dims", "reshape", "astype", "strided_slice", "concat", "pad", "expand_dims", "broadcast_to", "flip"),
    *("take", "add", "subtract", "multiply", "negative", "relu", "clip", "matmul", "sum", "max"),
)
_PAIRS = [*product(_OFTEN_REWRITTEN, repeat=2), *[(each, each) for each in _OFTEN_REWRITTEN] * 15]
"""Two operators in a row. Most rules for two are for the same one twice, so those come more often."""
_SHARE_OF_PAIRS = 0.3
_RUN = """
def run(compiled, arguments, device):
    given = [tvm.runtime.tensor(each, device) for each in arguments]
    return [relax.VirtualMachine(compiled, device)["main"](*given).numpy()]
"""


@dataclass(frozen=True, eq=False)
class GraphProgram:
    result: TrialTerm
    pipeline: TrialPipeline
    is_dynamic: bool = False

    @property
    def traits(self) -> frozenset[str]:
        """What it has that a fault may depend on."""
        dynamic = ["dynamic shape"] if self.is_dynamic else []
        return frozenset([*operators_in([self.result]), *self.pipeline.traits, *dynamic])

    @cached_property
    def _inputs(self) -> list[TrialTerm]:
        return [each for each in in_order([self.result]) if each.operator == INPUT]

    @property
    def arguments(self) -> list[Array | Number]:
        return [each.values for each in self._inputs]

    @property
    def expected(self) -> list[Array]:
        """By NumPy."""
        return [self.result.values]

    @property
    def source(self) -> str:
        """Python that defines `build(target)` and `run(compiled, arguments, device)`."""
        model = "def model():\n" + textwrap.indent("\n".join(self._model()), "    ")
        return "\n\n".join([f"{model}\n", self.pipeline.building("model()", is_graph=True), _RUN])

    def _model(self) -> Iterator[str]:
        names = {each: f"x{at}" for at, each in enumerate(self._inputs)}
        if self.is_dynamic:
            yield 'n = tvm.tirx.Var("n", "int64")'
        for each, name in names.items():
            shape = ", ".join("n" if self.is_dynamic and size == _DYNAMIC_SIZE else str(size) for size in each.shape)
            yield f'{name} = relax.Var("{name}", relax.TensorType([{shape}], "{each.dtype}"))'
        yield "builder = relax.BlockBuilder()"
        yield f'with builder.function("main", [{", ".join(names.values())}]):'
        yield "    with builder.dataflow():"
        for term in (each for each in in_order([self.result]) if each not in names):
            names[term] = f"v{len(names) - len(self._inputs)}"
            if term.operator == CONSTANT:
                yield f"        {names[term]} = relax.const({array_text(term.values)}, {term.dtype!r})"
            else:
                yield f"        {names[term]} = builder.emit({term.code.format(*map(names.get, term.operands))})"
        yield f"        result = builder.emit_output({names[self.result]})"
        yield "    builder.emit_func_output(result)"
        yield "return builder.get()"

    def parts(self, suspect: str) -> list["GraphProgram"]:
        return []

    def simpler(self) -> Iterator["GraphProgram"]:
        """Programs that are as well defined, and have something less."""
        yield from (replace(self, pipeline=each) for each in self.pipeline.simpler())
        if self.is_dynamic:
            yield replace(self, is_dynamic=False)
        yield from (replace(self, result=_storable(each)) for each in smaller_terms(self.result))


def random_graph(choose: Chooser, choice: str | None, is_for_one_pass: bool) -> GraphProgram:
    pipeline = random_graph_pipeline(choose, choice, 0.2 if is_for_one_pass else 0.4)
    bait = [_BY_NAME[name] for each in pipeline.optional for name in choose.rarest(each.name, each.baits)]
    if not bait and choose.chance(_SHARE_OF_PAIRS):
        bait = [_BY_NAME[name] for name in choose.in_turn("pair in a graph", _PAIRS)]
    if not (bait or pipeline.fuses) and choose.chance(0.5):  # Only between kernels is there memory to plan.
        bait = [_BY_NAME["gated"]]
    may_be_dynamic = pipeline.schedule != META_SCHEDULE and all(each.may_be_dynamic for each in bait)
    maker = _GraphMaker(choose, may_be_dynamic and choose.chance(0.2))
    while True:
        with suppress(*UNDEFINED), np.errstate(all="ignore"):
            result = maker.chain(bait)
            return GraphProgram(result if choose.chance(0.1) else _storable(result), pipeline, maker.is_dynamic)


def _storable(term: TrialTerm) -> TrialTerm:
    """TVM's SPIR-V generator stops on a store of a boolean."""
    if term.dtype != "bool":
        return term
    return TrialTerm("astype", term.values.astype(np.int8), 'R.astype({0}, "int8")', (term,))


def _first_defined(make: Callable[[Drawing], TrialTerm], drawings: Sequence[Drawing]) -> TrialTerm:
    """Raises what the last drawing does, if none gives a well-defined term."""
    for drawing in drawings[:-1]:
        with suppress(*UNDEFINED):
            return make(drawing)
    return make(drawings[-1])


class _GraphMaker:
    """Its methods raise one of UNDEFINED where no values were found on which an operator is well defined."""

    def __init__(self, choose: Chooser, is_dynamic: bool) -> None:
        self._choose, self.is_dynamic, self._cube_share = choose, is_dynamic, 0.0
        self._usable = [each for each in OPERATORS if each.may_be_dynamic or not is_dynamic]

    def chain(self, bait: Sequence[GraphOperator]) -> TrialTerm:
        choose = self._choose
        self._cube_share = 0.6 if bait else 0.2
        if bait:
            dtype = choose.choice([each for each in bait[0].dtypes if all(each in other.dtypes for other in bait)])
            ranks = [each for each in bait[0].ranks if all(each in other.ranks for other in bait)]
            term = self._first(bait[0], dtype, ranks)
        else:
            first = choose.rarest("first operator", self._usable, lambda each: each.name)
            term = self._first(first, choose.rarest(f"type of {first.name}", first.dtypes), first.ranks)
        for each in bait[1:]:
            term = self._next(each, term)
        for _ in range(choose.randint(0, 2) if bait else choose.randint(1, 3)):
            chosen = self._operator_after(term)
            with suppress(*UNDEFINED):
                term = self._forked(chosen, term) if choose.chance(_SHARE_OF_FORKS) else self._next(chosen, term)
        return term

    def _operator_after(self, term: TrialTerm) -> GraphOperator:
        fitting = [each for each in self._usable if term.dtype in each.dtypes and len(term.shape) in each.ranks]
        if _BY_NAME.get(term.operator) in fitting and self._choose.chance(_SHARE_OF_REPEATS):
            return _BY_NAME[term.operator]
        purpose = self._choose.choice(("later operator", f"operator on {term.dtype}"))
        return self._choose.rarest(purpose, fitting, lambda each: each.name)

    def _forked(self, chosen: GraphOperator, x: TrialTerm) -> TrialTerm:
        """The operator twice on one value, with other attributes if that gives the same shape."""
        first = self._next(chosen, x)
        others = (self._next(chosen, x) for _ in range(_TRIES))
        alike = [each for each in others if (each.shape, each.dtype) == (first.shape, first.dtype)]
        if not (alike and first.shape):
            return first
        second = next((each for each in alike if each.code != first.code), alike[0])
        site = OperatorSite(self._choose, "concat", x, DRAWINGS["mixed"])
        both = np.concatenate([first.exact, second.exact])
        return site.term("R.concat([{0}, {1}], 0)", both, first, second, dtype=first.dtype)

    def _drawings(self) -> list[Drawing]:
        return self._choose.sample(list(DRAWINGS.values()), len(DRAWINGS))

    def _first(self, chosen: GraphOperator, dtype: str, ranks: Sequence[int]) -> TrialTerm:
        def on_new_input(drawing: Drawing) -> TrialTerm:
            x = new_input(self._choose, self._shape(self._choose.choice(ranks)), dtype, drawing)
            return chosen.make(OperatorSite(self._choose, chosen.name, x, drawing))

        return _first_defined(on_new_input, [drawing for _ in range(_TRIES) for drawing in self._drawings()])

    def _next(self, chosen: GraphOperator, x: TrialTerm) -> TrialTerm:
        if x.dtype not in chosen.dtypes or len(x.shape) not in chosen.ranks:
            raise TypeError
        drawings = self._drawings()
        return _first_defined(lambda each: chosen.make(OperatorSite(self._choose, chosen.name, x, each)), drawings)

    def _shape(self, rank: int) -> tuple[int, ...]:
        choose, longest = self._choose, _LONGEST_AXES[rank]
        shape = [1 if choose.chance(0.1) else choose.randint(2, longest) for _ in range(rank)]
        if rank > 1 and choose.chance(self._cube_share):  # Axes that are mixed up then still fit.
            shape = [min(shape[0], 5) + 1] * rank if rank < 4 else [2, 3, 3, 3]
        if self.is_dynamic:
            shape[choose.randrange(rank)] = _DYNAMIC_SIZE
        return tuple(shape)
