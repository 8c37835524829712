"""Cases from shaders/ whose modules have been damaged at random, for fuzzing the reference executor."""

import random
from functools import cache

from spvdbg.case.reader import load_case
from spvdbg.devices.quirks import QUIRKS
from spvdbg.devices.reference.lowering import glsl, opcodes
from spvdbg.errors import SpvdbgError
from spvdbg.spirv.module import Module
from tests.executor_support import execute
from tests.support import SHADERS

_CASES = [
    "forgiven-race",
    "softmax-dynamic",
    "rmsnorm-2d-f16",
    "rmsnorm-3d-bf16",
    "rmsnorm-3d-f64",
    "gemm-stray-block-small",
]
_NUMBERS = ["0", "1", "2", "3", "7", "8", "16", "64", "255", "65536", "2147483647", "4294967295"]
_WORDS = [
    ["Function", "Private", "Workgroup", "StorageBuffer", "Uniform", "PushConstant", "Input"],
    ["WorkgroupId", "LocalInvocationId", "GlobalInvocationId", "NumWorkgroups", "SubgroupSize", "LocalInvocationIndex"],
    [*glsl.COMPONENTWISE, *glsl.WHOLE],
]
_SECONDS = 0.3


def _other_id(generator, lines, at):
    """Mostly one of the same type, so that the mutant still runs."""
    ids = [index for index, each in enumerate(lines[at].operands) if isinstance(each, int)]
    if ids:
        index = generator.choice(ids)
        type_id = next((each.type_id for each in lines if each.result == lines[at].operands[index]), None)
        results = [each for each in lines if each.result]
        alike = [each for each in results if each.type_id == type_id and lines.index(each) < at]
        lines[at] = lines[at].with_operand(
            index, generator.choice(generator.choice([alike, alike, results]) or results).result
        )


def _other_literal(generator, lines, _):
    places = [
        (at, index)
        for at, line in enumerate(lines)
        for index, each in enumerate(line.operands)
        if isinstance(each, str)
    ]
    at, index = generator.choice(places)
    old = lines[at].operands[index]
    choices = _NUMBERS if old.isdigit() else next((words for words in _WORDS if old in words), [old])
    lines[at] = lines[at].with_operand(index, generator.choice(choices))


def _other_opcode(generator, lines, at):
    if lines[at].opcode in opcodes.COMPONENTWISE:
        lines[at] = lines[at]._replace(opcode=generator.choice([*opcodes.COMPONENTWISE, "OpBitcast", "OpDot", "OpPhi"]))


def _other_type(generator, lines, at):
    if lines[at].type_id:
        types = [each.result for each in lines if each.opcode.startswith("OpType")]
        lines[at] = lines[at]._replace(type_id=generator.choice(types))


def _delete(_, lines, at):
    del lines[at]


def _move(generator, lines, at):
    lines.insert(max(at + generator.randint(-8, 8), 0), lines.pop(at))


def _repeat(generator, lines, at):
    lines.insert(generator.randrange(at, len(lines)), lines[at])


_MUTATIONS = [_other_id] * 4 + [_other_literal, _other_opcode] * 2 + [_other_type, _delete, _move, _repeat]


@cache
def _original(name):
    return load_case(SHADERS / name)


def mutant(seed):
    generator = random.Random(seed)
    case = _original(generator.choice(_CASES))
    launch = case.launches[0]
    lines = [each for each in launch.shader.instructions if each.opcode != "OpName"]
    for _ in range(generator.randint(1, 3)):
        generator.choice(_MUTATIONS)(generator, lines, generator.randrange(len(lines)))
    return case.with_launch(0, shader=Module(lines, launch.shader.version))


def status_of_mutant(seed, reference):
    """One in 25 runs in the optimised tier, in this process. Any exception that escapes is a bug."""
    generator = random.Random(-seed)
    quirks = [each.replace("N", "32") for each in QUIRKS if generator.random() < 0.1]
    options = {"checks": generator.random() < 0.8, "timeout": _SECONDS}
    try:
        if seed % 25 == 0:
            return execute(mutant(seed), "optimised", *quirks, **options).status
        return reference.with_quirks(quirks).run(mutant(seed), **options).status
    except SpvdbgError:
        return "refused"
