"""Every static rule that a shader or a case breaks. Breaking one is not yet a cause: `bisect` proves that."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from spvdbg.case.model import Case, Enabled
from spvdbg.case.steps import Launch
from spvdbg.case.values import constant_types
from spvdbg.devices.device import Device
from spvdbg.devices.fit import misfits
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.errors import MalformedModule
from spvdbg.rules.launch import LAUNCH_RULES, broken, missing_features, needless_declarations
from spvdbg.rules.shader import SHADER_RULES
from spvdbg.rules.validator import OPTIONS, validator_violations
from spvdbg.rules.violation import Violation
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import whole_words


def lint(subject: Module | Case, device: Device | None = None) -> list[Violation]:
    """With a device, also what the shader or the launches need and it lacks."""
    info = device.info if device else None
    if isinstance(subject, Case):
        return lint_case(subject, info, notes=True)
    found, rules = lint_module(subject), LAUNCH_RULES
    if info and constant_types(subject):  # Its sizes are the host's to choose.
        info, rules = replace(info, limits=None), (missing_features, needless_declarations)
    for entry in subject.entry_points if info else ():
        with suppress(MalformedModule):
            # A launch that supplies whatever is asked, so that only the device can fall short.
            launch = Launch(subject, entry, (1, 1, 1), ())
            supplied = replace(launch, push_constants=bytes(whole_words(launch.interface.push_constant_bytes)))
            found += [each for rule in rules for each in rule(Case({}, (supplied,)), supplied, info)]
    return found


def lint_module(module: Module, enabled: Enabled | None = None) -> list[Violation]:
    return list(_module_violations(module, enabled.features.intersection(OPTIONS) if enabled else frozenset()))


@lru_cache(maxsize=1024)
def _module_violations(module: Module, features: frozenset[str]) -> tuple[Violation, ...]:
    own: list[Violation] = []
    for rule in SHADER_RULES:
        with suppress(MalformedModule):  # which spirv-val will explain
            own += rule(module)
    # Ours are fixed before spirv-val looks, so that no version of it reports them again in other words.
    return (*own, *validator_violations(module, [edit for each in own for edit in each.fix], features))


def lint_case(case: Case, device: DeviceInfo | None, *, notes: bool = False) -> list[Violation]:
    """A shader's own violations are given once, for its first launch, and so are those of launches that are alike."""
    found, seen = [], set[object]()
    for index, launch in enumerate(case.launches):
        own = [] if launch.shader in seen else lint_module(launch.shader, case.enabled_for(launch))
        seen.add(launch.shader)
        ranges = tuple((view[1:], *case.span(view.buffer)[1:]) for view in launch.views)
        if (shape := (replace(launch, bindings=()), ranges)) not in seen:
            own += _launch_violations(case, launch, device)
            seen.add(shape)
        found += [replace(each, launch=index) for each in own if notes or not each.is_note]
    return found


def _launch_violations(case: Case, launch: Launch, device: DeviceInfo | None) -> Iterator[Violation]:
    try:
        for problem, variable in misfits(launch):
            if variable is None:
                yield broken(
                    "VUID-VkPipelineShaderStageCreateInfo-pName-00707", problem, "Name one of its entry points."
                )
                return
            remedy, position = (
                "Bind what the shader declares at each of its bindings.",
                launch.shader.positions[variable],
            )
            yield broken("VUID-vkCmdDispatch-None-08114", problem, remedy, ids=(variable,), position=position)
        for rule in LAUNCH_RULES:
            yield from rule(case, launch, device)
    except MalformedModule as error:
        if not lint_module(launch.shader, case.enabled_for(launch)):
            yield Violation("spvdbg-malformed", str(error), "Correct the module in the code generator.")
