"""Compiles a shader for one plan."""

from functools import cached_property

from spvdbg.devices.reference import endless, races
from spvdbg.devices.reference.arena import MOST_FIELDS, RECORD_FIELDS, Arena, Stop
from spvdbg.devices.reference.checks import Checks
from spvdbg.devices.reference.emit import FINISHED, Emitter
from spvdbg.devices.reference.ir import Unsupported
from spvdbg.devices.reference.jit import MachineCode
from spvdbg.devices.reference.lower import lower
from spvdbg.devices.reference.plan import Plan, Wait
from spvdbg.devices.reference.prune import prune
from spvdbg.devices.reference.runtime import runtime

NOTE = 1 << 31
"""In a race's record: the accesses agreed on the value."""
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
        self.arena = Arena(self._vectors * plan.width)
        endless.watch_loops(c, self.arena)
        checks = Checks(c, self.arena)
        checks.insert()
        self._synced = checks.synced
        prune(c.builder)
        self.operations = sum(len(block.nodes) for block in c.builder.blocks)
        self._unmetered_work, self.estimated_work = endless.meter_loops(c, self.arena)
        self.stamp = races.Stamp(len(c.sites).bit_length(), (c.interface.invocations - 1).bit_length())
        self.record_count = 1 << (4 * len(c.sites) + 256).bit_length()
        self.records = self.arena.reserve(self.record_count * 8 * len(RECORD_FIELDS))
        self.waits: list[Wait] = []

    @cached_property
    def code(self) -> MachineCode:
        assembly = self.assembly()
        if self.arena.size > _MOST_ARENA_BYTES or len(self.arena.fields) > MOST_FIELDS:
            raise Unsupported("a workgroup needs over 1 GB for its variables and their checks, or too many buffers")
        del self._context
        return MachineCode(assembly, self.plan.optimised)

    def assembly(self) -> str:
        emitter = Emitter(self._context, self.arena)
        function = emitter.function()
        self.waits = emitter.waits
        waits = ", ".join(f"i64 {self._for_scheduler(each)}" for each in self.waits)
        return "\n".join(
            [
                f"@waits = internal constant [{len(self.waits)} x i64] [{waits}]",
                "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
                function,
                runtime(emitter.operations.helpers, self.arena, self._constants()),
                *emitter.out.declarations.values(),
                *emitter.out.metadata(),
            ]
        )

    def _for_scheduler(self, wait: Wait) -> int:
        if wait.scope != "workgroup" or not self.plan.checks:
            return 0
        return wait.site << 2 | ("buffer" in wait.orders) << 1 | ("shared" in wait.orders)

    def _constants(self) -> dict[str, object]:
        states = self.arena.reserve(8 * self._vectors, fill=0)
        fills = (
            f"%fill{offset}.{number} = getelementptr i8, ptr %arena, i64 {offset}\n"
            f"call void @llvm.memset.p0.i64(ptr %fill{offset}.{number}, i8 {byte}, i64 {size}, i1 0)"
            for number, (offset, size, byte) in enumerate(self.arena.fills)
        )
        filled_bytes = sum(size for _, size, _ in self.arena.fills)
        return {
            **{each.name: each.value for each in Stop},
            "FINISHED": FINISHED,
            "NOTE": NOTE,
            "REPEATS": endless.REPEATS,
            "OVER_BUDGET": endless.OVER_BUDGET,
            "WARM_UP": endless.WARM_UP,
            "TWICE_WARM_UP": 2 * endless.WARM_UP,
            "reversed": int("reverse-order" in self.plan.quirks),
            "subgroup_size": self.plan.subgroup_size,
            "vectors": self._vectors,
            "workgroup_work": self._vectors * self._unmetered_work + filled_bytes // 32,
            "fills": "\n".join(fills),
            "states": states.offset,
            "synced": self._synced.offset,
            "records": self.records.offset,
            "last_record": self.record_count - 1,
            "most_records": self.record_count // 2,
            "tick": 1 << self.stamp.clock_shift,
            "invocation_shift": self.stamp.invocation_shift,
            "invocation_mask": (1 << self.stamp.invocation_bits) - 1,
            "site_mask": (1 << self.stamp.site_bits) - 1,
        }
