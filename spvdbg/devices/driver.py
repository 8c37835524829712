"""A Vulkan driver as a device, and the choice of a device by its name."""

from __future__ import annotations

import ctypes
import logging
import os
import re
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from spvdbg.devices.device import DEFAULT_TIMEOUT, Device, Reference
from spvdbg.devices.outcome import DeviceInfo, RunOptions
from spvdbg.devices.worker import Worker, WorkerLost
from spvdbg.errors import SpvdbgError

if TYPE_CHECKING:
    from spvdbg.case.model import Case

NO_DRIVER = (
    "No Vulkan driver was found. On Debian or Ubuntu: sudo apt install mesa-vulkan-drivers. "
    "Elsewhere, install your GPU's driver. Or use --device reference."
)
ELEVATED = "In an elevated shell the Vulkan loader ignores the variables that name drivers and layers"
_DRIVER_VARIABLES = "VK_DRIVER_FILES", "VK_ICD_FILENAMES"

log = logging.getLogger(__name__)


def is_elevated() -> bool:
    """As the loader sees it: Run as administrator on Windows, and set-user-ID or set-group-ID elsewhere."""
    if sys.platform == "win32":
        return bool(ctypes.windll.shell32.IsUserAnAdmin())
    return (os.geteuid(), os.getegid()) != (os.getuid(), os.getgid())


class Driver(Device):
    def __init__(self, selector: str = "", timeout: float = DEFAULT_TIMEOUT) -> None:
        self._is_manifest, self._realigns = selector.lower().endswith(".json"), False
        environment = {"XDG_RUNTIME_DIR": os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir()}  # for lavapipe 26
        if self._is_manifest:
            if not Path(selector).is_file():
                raise SpvdbgError(f"{selector} does not exist. Name a driver's ICD manifest, or see `spvdbg devices`.")
            if is_elevated():
                raise SpvdbgError(f"{ELEVATED}, so {selector} can't be used. Use a shell that is not elevated.")
            if os.pathsep in (manifest := str(Path(selector).resolve())):
                raise SpvdbgError(f"The loader can't be given {manifest}, for its {os.pathsep!r}. Move the driver.")
            environment |= dict.fromkeys(_DRIVER_VARIABLES, manifest)
        elif is_elevated() and (ignored := [name for name in _DRIVER_VARIABLES if os.environ.get(name)]):
            log.warning("%s, so the installed drivers are used, and not the one in %s.", ELEVATED, ignored[0])
        super().__init__(Worker("vulkan", environment), selector, timeout)

    @cached_property
    def available(self) -> list[DeviceInfo]:
        try:
            found: list[DeviceInfo] = self.worker.ask("describe")
        except WorkerLost as lost:
            raise SpvdbgError(
                f"A Vulkan driver failed while devices were being listed: {lost}. "
                "Name another driver's ICD manifest with --device, or use --device reference."
            ) from None
        return found

    @cached_property
    def _index(self) -> int:
        if not self.available and self._is_manifest:
            raise SpvdbgError(f"The driver in {self.selector} offers no device. Check the library_path in that file.")
        if not self.available:
            raise SpvdbgError(NO_DRIVER)
        gpus_first = sorted(range(len(self.available)), key=lambda index: self.available[index].kind != "gpu")
        if self._is_manifest or not self.selector:
            return gpus_first[0]
        if re.fullmatch(r"[0-9]{1,2}", self.selector):
            found = [index for index in gpus_first if index == int(self.selector)]
        else:
            found = _best_named(self.selector, {index: self.available[index].name for index in gpus_first})
        if len({self.available[index].name for index in found}) == 1:
            return found[0]
        choices = "".join(f"{index} ({each.name}), " for index, each in enumerate(self.available))
        problem = "Several devices match" if found else "No device matches"
        raise SpvdbgError(f"{problem} {self.selector!r}. Choose from {choices}or reference.")

    @property
    def info(self) -> DeviceInfo:
        return self.available[self._index]

    def numbered(self, index: int) -> Driver:
        """One of the available devices, in the same worker."""
        other = copy(self)
        other.selector, other._is_manifest, other._index = str(index), False, index
        return other

    def realigning(self) -> Driver:
        """The same, for ranges that were laid out for another device's alignment."""
        other = copy(self)
        other._realigns = True
        return other

    def _handed(self, case: Case, options: RunOptions) -> tuple[Case, RunOptions]:
        from spvdbg.devices.fit import fitted

        launches = tuple(fitted(each, self.info) for each in case.launches)
        for launch in launches:
            launch.shader.binary  # noqa: B018 (assembled here, where it is remembered)
        return replace(case, launches=launches), replace(options, device=self._index, realigns=self._realigns)


def is_same_device(one: DeviceInfo, other: DeviceInfo) -> bool:
    """The same model of device, under the same version of the same driver."""
    has_other_ids = one.ids and other.ids and one.ids != other.ids
    return (one.name, one.driver) == (other.name, other.driver) and not has_other_ids


def preferring(device: Device, recorded: DeviceInfo) -> Device:
    """In place of a device that was opened by default, the recorded one if that is present. Close only the first."""
    if isinstance(device, Driver) and not device.selector and not is_same_device(device.info, recorded):
        for index, each in enumerate(device.available):
            if is_same_device(each, recorded):
                return device.numbered(index)
    return device


def open_exactly(name: str, earlier_namesakes: int = 0) -> Device:
    """The device that another program gives this name. No other will do, however like it its name is."""
    driver = Driver()
    namesakes = [index for index, each in enumerate(driver.available) if each.name == name]
    if len(namesakes) <= earlier_namesakes:
        driver.close()
        present = ", ".join(each.name for each in driver.available) or "none"
        raise SpvdbgError(f"The program ran on {name}, and the devices here are: {present}. Name one with --device.")
    return driver.numbered(namesakes[earlier_namesakes])


def open_device(name: str | None = None, *, timeout: float = DEFAULT_TIMEOUT) -> Device:
    """Takes what `--device` takes. The default is the first GPU, else a CPU driver, else the reference executor."""
    if not timeout > 0:
        raise SpvdbgError(f"The timeout is {timeout:g}. Give a number of seconds above 0.")
    if name and name.partition(":")[0] == "reference":
        return Reference(filter(None, name.partition(":")[2].split(",")), timeout)
    driver = Driver(name or "", timeout)
    if name or _has_device(driver):
        return driver
    driver.close()
    return Reference((), timeout)


def using(device: Device | str | None) -> AbstractContextManager[Device]:
    """A device that is open stays open. One that is named is opened for the block."""
    return nullcontext(device) if isinstance(device, Device) else open_device(device)


def _has_device(driver: Driver) -> bool:
    try:
        return bool(driver.available)
    except SpvdbgError as error:
        log.warning("%s The reference executor is used for now.", error)
        return False


def _best_named(selector: str, names: dict[int, str]) -> list[int]:
    """A whole name is best, and then its end, so that "3060" is not taken for "3060 Ti"."""
    wanted = selector.lower().replace("lavapipe", "llvmpipe")  # It is named after the renderer underneath.
    for matches in (str.__eq__, str.endswith, str.__contains__):
        if found := [index for index, name in names.items() if matches(name.lower(), wanted)]:
            return found
    return []
