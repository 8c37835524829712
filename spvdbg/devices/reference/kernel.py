"""Compiles a shader for one plan."""

import ctypes
from collections.abc import Callable
from functools import cache, cached_property, reduce

from spvdbg.devices.reference.arena import MOST_FIELDS, RECORD_FIELDS, Arena
from spvdbg.devices.reference.checking import endless, races
from spvdbg.devices.reference.checking.accesses import Accesses
from spvdbg.devices.reference.checking.checks import Checks
from spvdbg.devices.reference.checking.footprints import Footprints, footprint_fields
from spvdbg.devices.reference.checking.forwarding import forward_writes
from spvdbg.devices.reference.checking.metering import meter_loops
from spvdbg.devices.reference.checking.promotion import promote_variables
from spvdbg.devices.reference.checking.screening import Screening
from spvdbg.devices.reference.checking.undefined import taint
from spvdbg.devices.reference.codegen import runtime
from spvdbg.devices.reference.codegen.emit import Emitter
from spvdbg.devices.reference.codegen.jit import MachineCode
from spvdbg.devices.reference.codegen.prune import prune
from spvdbg.devices.reference.errors.carry import carry_errors
from spvdbg.devices.reference.ir import Unsupported
from spvdbg.devices.reference.lowering.lower import lower
from spvdbg.devices.reference.plan import Plan, Wait

_RUN = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_MOST_ARENA_BYTES = 1 << 30


class Kernel:
    """Knows what a launch needs and costs. Machine code is made only when it is asked for."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._context = c = lower(plan)
        self.sites = c.sites
        self.buffers = {each.slot: each for each in c.regions.values() if each.slot is not None}
        self.has_atomics = any(each.opcode.startswith("OpAtomic") for each in plan.module.instructions)
        self._vectors = -(-c.interface.invocations // plan.width)
        self.arena = Arena(self._vectors * plan.width, runtime.FIELDS)
        self.synchronises_finely = races.synchronises_finely(c.builder)
        self.has_watched_loops = not all(each.counted for each in c.builder.loops)
        self.work_is_known = all(each.trips is not None for each in c.builder.loops)
        forward_writes(c.builder)
        if plan.optimised or plan.errors:
            promote_variables(c.builder)
        self.not_carried = carry_errors(c, self.arena, plan.errors) if plan.errors else set()
        """The positions of instructions whose errors have no rule."""
        endless.watch_loops(c, self.arena)
        unchecked = Footprints if plan.footprints else Accesses
        (Screening if plan.screened else Checks if plan.checks else unchecked)(c, self.arena).rewrite()
        if len(c.sites) > taint.MOST_SITES:
            raise Unsupported(f"the shader needs over {taint.MOST_SITES:,} checks")
        prune(c.builder)
        self.operations = sum(len(block.nodes) for block in c.builder.blocks)
        self._unmetered_work, self.estimated_work = meter_loops(c, self.arena)
        self.stamp = races.Stamp(len(c.sites).bit_length(), (c.interface.invocations - 1).bit_length())
        self.record_count = 1 << (4 * len(c.sites) + 256).bit_length()
        self.records = self.arena.reserve(self.record_count * 8 * len(RECORD_FIELDS))

    def shadows(self, slot: int) -> dict[str, int]:
        """The zeroed arrays that a slot's checks need: the field that points to each, and its bytes for each cell."""
        fields = self.arena.fields
        wanted = {f"owners{slot}": 4, f"taints{slot}": 8, f"stamps{slot}": 24 if f"plane{slot}" in fields else 8}
        wanted |= dict.fromkeys(footprint_fields(slot), 1) if self.plan.footprints else {}
        return {field: cell_bytes for field, cell_bytes in wanted.items() if field in fields}

    @cached_property
    def run(self) -> Callable[[int, int, int], None]:
        """Takes an arena's address and a range of ordinals. Other threads go on meanwhile."""
        optimised = self.plan.optimised
        emitter = Emitter(self._context, self.arena, _own_helper if optimised else _shared_helper)
        parts = [emitter.function(), *emitter.out.declarations.values(), *emitter.out.metadata()]
        if optimised:
            parts.append(runtime.assembly(emitter.operations.helpers, private=True))
        self._fill_arena(emitter.waits)
        if self.arena.size > _MOST_ARENA_BYTES or len(self.arena.fields) > MOST_FIELDS:
            raise Unsupported("a workgroup needs over 1 GB for its variables and their checks, or too many buffers")
        self._code = MachineCode("\n".join(parts), ["kernel", "run"] if optimised else ["kernel"], optimised)
        self.arena.set(kernel=self._code.address("kernel"))
        del self._context
        return _RUN((self._code if optimised else shared_runtime()).address("run"))

    def _for_scheduler(self, wait: Wait) -> int:
        if wait.scope != "workgroup" or not self.plan.checks:
            return 0
        return wait.site << 2 | ("buffer" in wait.orders) << 1 | ("shared" in wait.orders)

    def _fill_arena(self, waits: list[Wait]) -> None:
        arena = self.arena
        traits = [0, *(int(each.access.traits) if each.access else 0 for each in self.sites.values())]
        states = arena.reserve(8 * self._vectors, fill=0)
        arena.set(
            traits_at=arena.table(traits),
            all_traits=reduce(int.__or__, traits),
            reversed=int("reverse-order" in self.plan.quirks),
            subgroup_size=self.plan.subgroup_size,
            vectors=self._vectors,
            workgroup_work=self._vectors * self._unmetered_work + sum(size for _, size, _ in arena.fills) // 32,
            fill_count=len(arena.fills),
            fills_at=arena.table([number for fill in arena.fills for number in fill]),
            waits_at=arena.table([self._for_scheduler(each) for each in waits]),
            states_at=states.offset,
            synced_at=arena.synced.offset,
            records_at=self.records.offset,
            last_record=self.record_count - 1,
            most_records=self.record_count // 2,
            tick=1 << self.stamp.clock_shift,
            invocation_shift=self.stamp.invocation_shift,
            invocation_mask=(1 << self.stamp.invocation_bits) - 1,
            site_mask=(1 << self.stamp.site_bits) - 1,
        )


@cache
def shared_runtime() -> MachineCode:
    """For all kernels that aren't optimised. The others have a copy of their own, to inline."""
    return MachineCode(runtime.assembly(runtime.functions(), private=False), runtime.functions(), optimised=False)


@cache
def _shared_helper(name: str) -> str:
    return f"inttoptr (i64 {shared_runtime().address(name)} to ptr)"


def _own_helper(name: str) -> str:
    return f"@{name}"
