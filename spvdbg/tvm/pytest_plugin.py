"""`pytest --spvdbg`. Without the option, this module is all of spvdbg that pytest loads."""

from contextlib import AbstractContextManager, nullcontext

import pytest

_configs: list[pytest.Config] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("spvdbg")
    group.addoption("--spvdbg", action="store_true", help="diagnose the Vulkan kernels of each failing TVM test")
    group.addoption("--spvdbg-device", metavar="D", help="the same, with the launches run on this device")
    group.addoption("--spvdbg-check", action="store_true", help="the same, and fail a passing test for a latent fault")


def pytest_configure(config: pytest.Config) -> None:
    _configs.append(config)
    if any(map(config.getoption, ("spvdbg", "spvdbg_device", "spvdbg_check"))):
        from spvdbg.tvm.testing.pytest_session import Debugging

        config.pluginmanager.register(Debugging(config), "spvdbg-session")


def pytest_unconfigure(config: pytest.Config) -> None:
    _configs.remove(config)


def uncaptured() -> AbstractContextManager[object]:
    """For the progress of a diagnosis."""
    manager = _configs[-1].pluginmanager.getplugin("capturemanager") if _configs else None
    return manager.global_and_fixture_disabled() if manager else nullcontext()
