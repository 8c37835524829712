import pytest
from hypothesis import settings

from spvdbg.devices.device import open_device

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def lavapipe():
    with open_device("llvmpipe") as device:
        yield device


@pytest.fixture(scope="session")
def reference():
    with open_device("reference") as device:
        yield device
