"""`pytest --spvdbg`. Without the option, this module is all of spvdbg that pytest loads."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("spvdbg")
    group.addoption("--spvdbg", action="store_true", help="diagnose the Vulkan kernels of each failing TVM test")
    group.addoption("--spvdbg-device", metavar="D", help="the same, with the launches run on this device")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("spvdbg") or config.getoption("spvdbg_device"):
        from spvdbg.tvm.pytest_session import Debugging

        config.pluginmanager.register(Debugging(config), "spvdbg-session")
