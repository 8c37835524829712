"""Diagnoses with every part filled in, for the tests of their views."""

from dataclasses import replace

import numpy as np

from spvdbg.case.arrays import poisoned
from spvdbg.case.buffers import Buffer
from spvdbg.case.compare import compare
from spvdbg.case.model import Case
from spvdbg.case.reader import load_case
from spvdbg.comparison.judge import Conditions, Try
from spvdbg.comparison.marks import Coverage, MarkedLaunch, NewFloats
from spvdbg.comparison.run import Place
from spvdbg.devices.outcome import DeviceInfo, Finding
from spvdbg.diagnose.diagnosis import (
    AlsoSeen,
    Cost,
    Diagnosis,
    FaultyKernel,
    Grounds,
    Location,
    Overview,
    Probe,
    Probing,
    Repair,
    Saving,
    Source,
    StageState,
)
from spvdbg.diagnose.evidence import Note
from spvdbg.rewrite.edit import apply_edits
from spvdbg.rewrite.from_diff import edits_from_diff
from spvdbg.rules.violation import Violation
from spvdbg.spirv.instruction import quote
from tests.support import SHADERS, replaced

DEVICE = DeviceInfo("reference:fuse", "reference", "spvdbg's reference executor", 8)
HOSTILE = "<script>alert(1)</script>"


def gemm_diagnosis(name="gemm_kernel"):
    """`name` stands wherever a stranger's text can."""
    case = load_case(SHADERS / "gemm-stray-block-small")
    (launch,) = case.launches
    shader = replaced(replaced(launch.shader, '"gemm_kernel"', quote(name)), '"A_tile"', quote(name))
    position, multiply = next(shader.find("OpFMul"))
    edits = edits_from_diff(shader, replaced(shader, str(multiply), str(multiply._replace(opcode="OpFAdd"))))
    expected = np.ones((128, 128), np.float32)
    got = expected.copy()
    got[:64, :64], got[64:] = 2, poisoned(got.dtype, (64, 128))
    output = launch.writes[0]
    buffers = {name if each == output else each: buffer for each, buffer in case.buffers.items()}
    launch = replace(
        launch, shader=shader, entry=name, bindings=tuple(name if each == output else each for each in launch.bindings)
    )
    case = Case(buffers | {name: Buffer("float32", (128, 128))}, (launch,), {name: expected})
    return Diagnosis(
        "driver-bug",
        f"The device gets the product in {name} wrong, by more than Vulkan permits for any rounding of its operands.",
        DEVICE,
        case,
        Coverage(1, faulty=1),
        location=Location(0, ids=(multiply.result,), positions=(position,)),
        grounds=Grounds(
            (Note(f"With {name} zeroed, every one of the 16,384 elements is right, in each of the three runs."),),
            compare({name: got}, case.expected, case.rtol, case.atol),
            Probing(
                (Probe("as given", "wrong"), Probe(f"{name}=0", "wrong", "1024", "0", 5, 10)),
                (f"{name} has no effect.",),
                name,
                name,
            ),
            (Try(Conditions((0,), f"on {name}"), ((0, f"zero {name}"),), "passes"),),
        ),
        repair=Repair(tuple((0, edit) for edit in edits), case.with_shader(shader, apply_edits(shader, edits))),
        also_seen=AlsoSeen(
            violations=(Violation("stray-block", f"{name} is a Block.", "Drop it.", launch=0, position=position),),
            findings=(Finding("race", 0, f"two invocations write {name}", position, position - 1, count=3),),
        ),
        overview=Overview(
            tir=f"@T.prim_func\ndef {name}():\n    T.evaluate(0)",
            context={f"Launched from {name}": f"model.py:3\n    {name}(x)"},
        ),
        saving=Saving(("spvdbg", "bisect", name)),
        cost=Cost(7, 2.1),
    )


def long_timeline(count):
    errors, sizes = 10 ** np.random.default_rng(0).uniform((-8, -2), (-5, 3), (count, 2)).T
    errors[4321:4322] = 0.5
    return tuple(
        MarkedLaunch(
            Place(at, layer=f"layers.{at * 12 // count}"),
            f"kernel_{at % 17}",
            "permitted",
            "",
            error,
            (NewFloats("float32", size),),
        )
        for at, (error, size) in enumerate(zip(errors, sizes, strict=True))
    )


def long_model():
    """10,000 launches, two of whose kernels are faulty, and a pass that broke the first."""
    found = gemm_diagnosis()
    faulty = (
        FaultyKernel("kernel_3", Place(4321), "wrong-codegen", "A pass miscompiles it."),
        FaultyKernel("kernel_7", Place(7011), "undefined-behaviour", "It has a race.", latent=True),
    )
    scripts = "for i in range(4):\n    C[i] = A[i] * B[i]", "for i in range(4):\n    C[i] = A[i] + B[i]"
    states = {"definition": "right", "first": "not run", "second": "right", "third": "wrong", "SPIR-V": "wrong"}
    return replace(
        found,
        verdict="wrong-codegen",
        summary=f"%{found.ids[0]} OpFMul is what the third pass broke.",
        location=replace(found.location, place=Place(4321)),
        also_seen=replace(found.also_seen, kernels=faulty),
        overview=replace(found.overview, timeline=long_timeline(10_000)),
        source=Source("pass", "third", "gemm", "C[i] = A[i] + B[i]", "C[i] = A[i] * B[i]", index=3, scripts=scripts),
        grounds=replace(found.grounds, stages=tuple(StageState(*each) for each in states.items())),
    )
