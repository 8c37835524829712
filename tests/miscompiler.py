"""A simulated driver with a planted fault: it changes each shader on its way to a real device."""

from dataclasses import replace

from spvdbg.devices.device import Device
from spvdbg.spirv.editor import Editor


class Miscompiler(Device):
    """`fault(module, instruction)` gives what runs in an instruction's place, or None to leave it."""

    def __init__(self, device, fault):
        super().__init__(device.worker, device.selector, device.timeout)
        self._device, self._fault = device, fault

    @property
    def info(self):
        return replace(self._device.info, name="miscompiler", kind="reference")

    def _ask(self, case, options):
        return self._device._ask(miscompiled(case, self._fault), options)


def miscompiled(case, fault):
    for shader in case.first_launches:
        editor = Editor(shader)
        for position, instruction in enumerate(shader.instructions):
            if changed := fault(shader, instruction):
                editor.replace(position, changed)
        case = case.with_shader(shader, editor.build())
    return case


def swapping(old, new, when=lambda module, instruction: True):
    """The fault of running one opcode as another."""
    return lambda module, each: each._replace(opcode=new) if each.opcode == old and when(module, each) else None
