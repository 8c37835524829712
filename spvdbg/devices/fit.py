"""What must not be handed to a driver, because it would answer with a crash and no explanation."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from spvdbg.case.images.model import BoundSampler
from spvdbg.case.model import Case, Enabled
from spvdbg.case.steps import Launch, View
from spvdbg.devices.needs import KNOWN_FEATURES, matrix_products, needs, shader_needs
from spvdbg.devices.outcome import DeviceInfo, MatrixProduct
from spvdbg.devices.stepper import Report
from spvdbg.errors import MalformedModule, did_you_mean
from spvdbg.spirv.module import Module
from spvdbg.spirv.reflect import Binding
from spvdbg.spirv.unused import unused_declarations, without_declarations
from spvdbg.toolchain.spirv_tools import validate

_MOST_CHOICES = 8
_LAYOUT_OPTIONS = {
    "scalarBlockLayout": "--scalar-block-layout",
    "uniformBufferStandardLayout": "--uniform-buffer-standard-layout",
    "workgroupMemoryExplicitLayoutScalarBlockLayout": "--workgroup-scalar-block-layout",
}


def fitted(launch: Launch, device: DeviceInfo) -> Launch:
    """Without what the device lacks and the shader doesn't use. Where the device lacks nothing, it is the same."""
    if (shader := _without_unused(launch.shader, device)) is not launch.shader:
        launch = replace(launch, shader=shader)
    if launch.varying_subgroups and not device.offers(["subgroupSizeControl"]):
        launch = replace(launch, varying_subgroups=False)
    if not _can_require(launch, device) and (
        not _sees_subgroups(launch.shader) or _has_fixed_size(device, launch.subgroup_size)
    ):
        launch = replace(launch, subgroup_size=None)
    if launch.full_subgroups and not device.offers(["computeFullSubgroups"]) and not _sees_subgroups(launch.shader):
        launch = replace(launch, full_subgroups=False)
    return launch


def _without_unused(shader: Module, device: DeviceInfo) -> Module:
    is_lacking = any(each.is_declared and not device.offers(each.any_of) for each in shader_needs(shader))
    return _stripped(shader) if is_lacking and unused_declarations(shader) else shader


@lru_cache(maxsize=1024)
def _stripped(shader: Module) -> Module:
    return without_declarations(shader, unused_declarations(shader))


def _can_require(launch: Launch, device: DeviceInfo) -> bool:
    return not (launch.subgroup_size and device.limits) or launch.subgroup_size in device.limits.subgroup_sizes


def _has_fixed_size(device: DeviceInfo, size: int | None) -> bool:
    return size == device.subgroup_size and not device.offers(["subgroupSizeControl"])


def _sees_subgroups(shader: Module) -> bool:
    return any(each.startswith(("GroupNonUniform", "Subgroup", "CooperativeMatrix")) for each in shader.capabilities)


def _relies_on(launch: Launch, feature: str) -> bool:
    """Whether the launch may mean something else, or be invalid, on a device that is created without the feature."""
    shader = launch.shader
    if feature in _LAYOUT_OPTIONS:
        return _needs_layout(shader, feature)
    if feature == "maintenance8":  # It defines negative remainders, and bit operations on any width.
        return any(shader.find("OpSRem", "OpSMod")) or _has_odd_bit_operations(shader)
    if feature == "cooperativeMatrixRobustBufferAccess":
        return any(each.startswith("CooperativeMatrix") for each in shader.capabilities)
    if feature in ("robustBufferAccess", "robustBufferAccess2"):
        return True
    if feature in ("robustImageAccess", "robustImageAccess2"):
        return any(each.image for each in launch.interface.bindings)
    return any(feature in each.any_of for each in needs(launch) if not each.is_declared)


def _has_odd_bit_operations(shader: Module) -> bool:
    found = shader.find("OpBitCount", "OpBitReverse", "OpBitFieldInsert", "OpBitFieldSExtract", "OpBitFieldUExtract")
    return any(shader.type_of(each.id_at(0)).scalar.width != 32 for _, each in found)


@lru_cache(maxsize=1024)
def _needs_layout(shader: Module, feature: str) -> bool:
    others = (option for name, option in _LAYOUT_OPTIONS.items() if name != feature)
    # Scalar layout would excuse what the standard layout of uniform buffers does.
    options = () if feature == "uniformBufferStandardLayout" else others
    return validate(shader.binary, shader.version, "--allow-localsizeid", *options) is not None


def unsupported(launch: Launch, enabled: Enabled | None, device: DeviceInfo) -> Iterator[str]:
    """A feature that the program merely enabled, or a shader merely declares, is no obstacle."""
    launch = fitted(launch, device)
    module = launch.shader
    if missing := [each.what for each in needs(launch) if each.is_declared and not device.offers(each.any_of)]:
        yield f"the shader needs {' and '.join(missing)}, which {device.name} lacks"
    asked = sorted(enabled.features & KNOWN_FEATURES) if enabled else []
    if missing := [each for each in asked if not device.offers([each]) and _relies_on(launch, each)]:
        yield f"the case enables {' and '.join(missing)}, which {device.name} lacks"
    if device.limits and not _can_require(launch, device):
        sizes = list(device.limits.subgroup_sizes)
        yield f"the launch requires subgroups of {launch.subgroup_size}, and {device.name} can give {sizes}"
    if device.limits:
        yield from _unsupported_products(launch, enabled, device, device.limits.matrix_products)
    sets = 1 + max((each.set or 0 for each in launch.interface.bindings), default=0)
    if device.limits and sets > device.limits.descriptor_sets:
        yield f"the shader needs {sets} descriptor sets, and {device.name} allows {device.limits.descriptor_sets}"
    if any(each.image and each.image.is_multisampled for each in launch.interface.bindings):
        yield "the shader uses multisampling, which a case can't hold"
    if module.version > device.spirv_version:
        yield "the shader is SPIR-V {}.{}, and {} takes up to {}.{}".format(
            *module.version, device.name, *device.spirv_version
        )


def _unsupported_products(
    launch: Launch, enabled: Enabled | None, device: DeviceInfo, offered: Sequence[MatrixProduct]
) -> Iterator[str]:
    may_be_flexible = enabled is None or "cooperativeMatrixFlexibleDimensions" in enabled.features
    for wanted in matrix_products(launch.specialised) if offered else ():
        alike = [each for each in offered if each.vendor == wanted.vendor and (may_be_flexible or not each.is_flexible)]
        if not any(map(wanted.is_among, alike)):
            choices = ", ".join(list(dict.fromkeys(map(str, alike)))[:_MOST_CHOICES])
            yield f"the shader multiplies cooperative matrices of {wanted}, and {device.name} has only {choices}"


def misfits(launch: Launch) -> Iterator[tuple[str, int | None]]:
    """Each problem, with the variable that it concerns."""
    entry_points = launch.shader.entry_points
    if launch.entry not in entry_points:
        hint = f" {did_you_mean(launch.entry, entry_points)}" if entry_points else ""
        yield f"The shader has no compute entry point {launch.entry!r}.{hint}", None
        return
    yield from _misfit_images(launch)
    for each, supplied in _supplies(launch):
        name, number, binding = launch.shader.label(each.variable), each.set or 0, each.binding or 0
        elements = {place[2] for place in supplied if place[:2] == (number, binding)}
        type_ = launch.specialised.pointee(each.variable)
        count = max(type_.length if type_.kind == "array" else 1, len(elements))
        if elements:
            for missing in sorted(set(range(min(count, len(elements) + 1))) - elements)[:1]:
                yield (
                    f"{name} is an array of descriptors, and the launch binds nothing to element {missing}.",
                    each.variable,
                )
        elif each.needs_sampler and supplied == _places(launch.samplers):
            yield f"{name} is at set {number}, binding {binding}, and the launch gives no sampler there.", each.variable
        elif not launch.binds_in_order:
            yield f"{name} is at set {number}, binding {binding}, and the launch binds nothing there.", each.variable
        elif number:
            yield f"{name} is in descriptor set {number}, and the launch supplies only set 0.", each.variable
        else:
            yield f"{name} is at binding {binding}, and the launch binds {len(launch.bindings)} buffers.", each.variable


def _places(bound: Iterable[View | BoundSampler]) -> set[tuple[int, int, int]]:
    return {(each.set, each.binding, each.element) for each in bound}


def _supplies(launch: Launch) -> Iterator[tuple[Binding, set[tuple[int, int, int]]]]:
    """Each binding, with the places at which the launch has what it needs. A combined image sampler comes twice."""
    views, samplers = _places(launch.views), _places(launch.samplers)
    for each in launch.interface.bindings:
        if each.kind != "sampler":
            yield each, views
        if each.needs_sampler:
            yield each, samplers


def _misfit_images(launch: Launch) -> Iterator[tuple[str, int]]:
    for binding, view in launch.bound_views:
        name, wanted, texels = launch.shader.label(binding.variable), binding.image, view.texels
        if wanted is None and texels is None:
            continue
        needed, given = _in_words(wanted.view_kind if wanted else None), _in_words(texels.kind if texels else None)
        if wanted and wanted.is_multisampled:
            continue
        if needed != given:
            yield f"{name} is {needed}, and the launch binds {view.buffer} as {given}.", binding.variable
        elif wanted and texels and texels.format.is_integer == wanted.sampled_dtype.startswith("float"):
            yield (
                f"{name} holds {wanted.sampled_dtype}, and the launch binds {view.buffer} as {texels.format.name}.",
                binding.variable,
            )


def _in_words(kind: str | None) -> str:
    return {None: "a plain buffer", "buffer": "a texel buffer"}.get(kind, f"a {kind} image")


def has_addresses(case: Case) -> bool:
    return bool(case.held_addresses) or any(each.addresses for each in case.launches)


class Refusals:
    """Says why a launch of a case must not be handed to a device. Launches that are alike are looked at once."""

    def __init__(self, case: Case, device: DeviceInfo) -> None:
        self._case, self._device = case, device
        self._known: dict[Hashable, Report | None] = {}

    def __call__(self, launch: Launch) -> Report | None:
        places = tuple(each[1:] for each in launch.views), launch.samplers
        key = launch.shader, launch.entry, places, launch.specialization, launch.subgroup_size, launch.full_subgroups
        if key not in self._known:
            self._known[key] = next(self._problems(launch), None)
        return self._known[key]

    def _problems(self, launch: Launch) -> Iterator[Report]:
        try:
            yield from (Report("misfit", problem) for problem, _ in misfits(launch))
            yield from (Report("unsupported", each) for each in unsupported(launch, self._case.enabled, self._device))
        except MalformedModule as error:
            yield Report("misfit", str(error))
