import os
import signal

import pytest
from hypothesis import settings

from spvdbg.devices.driver import open_device
from tests.support import ROOT, current_manifest

os.environ["XDG_CACHE_HOME"] = str(ROOT / ".pytest_cache" / "home")
# A test runner in the background ignores Ctrl-C, and the programs that it starts would too.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def system_lavapipe():
    with open_device("llvmpipe") as device:
        yield device


@pytest.fixture(scope="session")
def current_lavapipe():
    with open_device(current_manifest()) as device:
        yield device


@pytest.fixture(scope="session", params=["system", "current"])
def lavapipe(request):
    """Debian 12's has real bugs, and the current one has the new extensions."""
    return request.getfixturevalue(f"{request.param}_lavapipe")


@pytest.fixture(scope="session")
def reference():
    with open_device("reference") as device:
        yield device


@pytest.fixture(scope="module")
def browser():
    from tests.browser import chromium

    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, tmp_path):
    from tests.browser import opened

    def visiting(html, **options):
        (tmp_path / "page.html").write_bytes(html.encode())
        return opened(browser, tmp_path / "page.html", **options)

    return visiting
