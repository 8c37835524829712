"""One launch's inputs and results, as arrays that need nothing but NumPy."""

import logging
from collections.abc import Iterator

import numpy as np

from spvdbg.case.arrays import Array, raw
from spvdbg.case.model import Case
from spvdbg.comparison.lockstep import LaunchRun
from spvdbg.devices.device import Device
from spvdbg.explore.choice import chosen
from spvdbg.explore.fields import UsedBuffer, arguments_of, constants_of, fields_of, scalars_of
from spvdbg.explore.reaching import reached, source_of_values, why_stopped
from spvdbg.rewrite.instrument.launching import unused_name

log = logging.getLogger(__name__)


def launch_arrays(case: Case, launch: int, device: Device | str | None = None) -> dict[str, Array]:
    """A buffer that the launch may write comes twice, as NAME.before and NAME.after. A scalar has no axes."""
    arrays: dict[str, Array] = {}
    with source_of_values(case, device) as opened:
        for each in reached(case, chosen(case, launch), opened):
            if not each.on_device.ok:
                log.warning("There are only inputs, since %s.", why_stopped(case, each.on_device))
            for name, values in _named(each):
                arrays[unused_name(name, arrays)] = _plain(values)
    return arrays


def _named(run: LaunchRun) -> Iterator[tuple[str, Array]]:
    for argument in arguments_of(run.launch, run.before.case):
        if argument.holds_scalars:
            continue
        contents = {".before" if argument.is_written else "": run.before.view(argument.buffer)}
        if argument.is_written and run.on_device.ok:
            contents[".after"] = run.got[argument.buffer]
        for suffix, values in contents.items():
            yield from ((name + suffix, part) for name, part in _parts(run, argument, values).items())
    yield from scalars_of(run.launch, run.before).items()
    yield from constants_of(run.launch).items()


def _parts(run: LaunchRun, argument: UsedBuffer, values: Array) -> dict[str, Array]:
    """A recording knows only what the shader says. So quantised blocks, for one, come as an array for each member."""
    is_recorded = run.before.case.recording is not None
    fields = fields_of(run.launch.specialised, argument.variable) if argument.variable and is_recorded else ()
    parts = {field.name: part for field in fields if (part := field.read(raw(values))) is not None}
    if len(parts) < 2:
        return {argument.name: values}
    prefix = f"{argument.name}."
    return {prefix + name.removeprefix(prefix): part for name, part in parts.items()}


def _plain(values: Array) -> Array:
    """A copy. NumPy's format has no name for bfloat16 or float8, and float32 holds each of those exactly."""
    is_foreign = values.dtype.name.startswith(("bfloat", "float8"))
    return np.array(values, np.float32 if is_foreign else None, order="C")
