import pytest
from playwright.sync_api import expect

from tests.support.browser import CHROMIUM, launch_browser
from tests.web.browser_session import BrowserSession

# Jobs run at low priority, so on a busy machine even a small one takes a while.
TIMEOUT_MS = 120_000


@pytest.fixture(scope="package")
def browser():
    """Package-scoped, because no other test in this process can start an event loop while Playwright runs."""
    if not CHROMIUM:
        pytest.skip("needs Chromium: put `chromium-headless-shell` or `chromium` on the PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with launch_browser() as instance:
        yield instance


@pytest.fixture(scope="module")
def browser_context(browser, server):
    """A module's tests share one tab, because opening one costs more than most tests."""
    with browser.new_context(base_url=server.url, viewport={"width": 1100, "height": 700}) as context:
        context.set_default_timeout(TIMEOUT_MS)
        # Playwright intercepts file choosers only while a listener exists, and does not wait for Chromium to
        # confirm it. With `expect_file_chooser` alone, a key press can open the native dialog first.
        context.new_page().on("filechooser", lambda _: None)
        yield context


@pytest.fixture
def session(browser_context, server):
    """Fails the test if a page logged an error or sent a request to another origin."""
    browser_session = BrowserSession(browser_context, server.url)
    yield browser_session
    browser_session.reset_context()
    browser_session.assert_no_errors_or_external_requests()
