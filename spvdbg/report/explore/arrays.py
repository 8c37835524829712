"""What `spvdbg save` has stored."""

from collections.abc import Mapping
from pathlib import Path

from spvdbg.case.arrays import Array
from spvdbg.devices.outcome import DeviceInfo
from spvdbg.report.explore.values import typed
from spvdbg.report.json import Json, device_json
from spvdbg.report.terminal import Page, terminal_width


def arrays_page(arrays: Mapping[str, Array], launch: int, device: DeviceInfo, file: Path) -> Page:
    page = Page(terminal_width())
    page.paragraph(f"Saved launch {launch}, with the values of {device}, in {file}:")
    shaped = {name: each for name, each in arrays.items() if each.ndim}
    width = max(map(len, shaped), default=0)
    for name, each in shaped.items():
        page.line((f"  {name:<{width}}  ", ""), (typed(each.dtype.name, each.shape), "dim"))
    page.paragraph(", ".join(name for name in arrays if name not in shaped), indent=2)
    return page


def arrays_json(arrays: Mapping[str, Array], launch: int, device: DeviceInfo, file: Path) -> Json:
    return {
        "file": str(file.absolute()),
        "launch": launch,
        "device": device_json(device),
        "arrays": [{"name": name, "dtype": each.dtype.name, "shape": each.shape} for name, each in arrays.items()],
    }
