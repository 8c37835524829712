"""Headless Chromium, kept off the network."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_QUIET += ["--disable-component-update", "--disable-sync"]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "chromium is not on PATH. On Debian: sudo apt install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@contextmanager
def opened(browser, file, **options):
    """The page, which must make no request, open no dialog and log nothing while it is in use."""
    page, trouble = browser.new_page(**options), []
    page.route(lambda url: url != file.as_uri(), lambda route: (trouble.append(route.request.url), route.abort()))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.goto(file.as_uri())
    yield page
    page.close()
    assert trouble == []
