"""`spvdbg devices`"""

import argparse
import logging

from spvdbg.cli import common
from spvdbg.devices.driver import NO_DRIVER, Driver
from spvdbg.devices.quirks import QUIRKS
from spvdbg.errors import SpvdbgError
from spvdbg.report.terminal import Page, terminal_width

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    with Driver() as driver:
        try:
            if not (found := driver.available):
                log.warning(NO_DRIVER)
        except SpvdbgError as error:  # the reference executor is there all the same
            log.warning("%s", error)
            found = []
    rows: list[tuple[str, ...]] = [(str(index), each.name, each.kind, each.driver) for index, each in enumerate(found)]
    rows.append(("reference", "reference", "simulated", "spvdbg's executor"))
    if arguments.json:
        devices = [dict(zip(("device", "name", "kind", "driver"), row, strict=True)) for row in rows]
        common.print_json({"devices": devices, "quirks": QUIRKS})
        return 0
    page = Page(terminal_width())
    page.table(("--device", "name", "kind", "driver"), rows)
    page.gap()
    page.paragraph("Quirks, for --device reference:QUIRK[,QUIRK]", "bold")
    page.table(("quirk", "simulates a driver on which"), list(QUIRKS.items()))
    page.print()
    return 0
