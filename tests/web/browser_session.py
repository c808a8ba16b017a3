"""Browser helpers, and the assertions that apply to every page test."""

import base64
import re

from playwright.sync_api import expect

from tests.support.browser import open_page
from tests.support.servers import wait_until

# As markup it would create elements, request an image and run a script.
XSS_PAYLOAD = "<img src=x onerror=alert(1)><blink>&amp;'"
PHONE_VIEWPORT = {"width": 320, "height": 640}
_HTTP_ERROR_PATTERN = re.compile(r"Failed to load resource: the server responded with a status of (\d+)")


class BrowserSession:
    def __init__(self, context, origin):
        self.context = context
        self.origin = origin
        # Chromium logs every rejected request as an error, so a test lists the statuses that it expects.
        self.expected_error_statuses = set()
        self._errors, self._urls = [], []
        self._listeners = {
            "console": lambda message: message.type == "error" and self._errors.append(message.text),
            "weberror": lambda error: self._errors.append(str(error.error)),
            "request": lambda request: self._urls.append(request.url),
        }
        for event, listener in self._listeners.items():
            context.on(event, listener)
        (self.page,) = context.pages

    def reset_context(self):
        for event, listener in self._listeners.items():
            self.context.remove_listener(event, listener)
        for tab in self.context.pages[1:]:
            tab.close()
        # A URL without scripts stops the page's polling and keeps the tab's process.
        self.page.goto("/favicon.ico")
        self.page.evaluate("sessionStorage.clear()")

    def open_page(self, url):
        open_page(self.page, url)
        return self.page

    def click_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def choose_file(self, label, name, content):
        file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
        self.page.get_by_label(label).set_input_files(file)

    def drop_files(self, selector, files):
        """Drop files, given as {name: bytes}, on an element."""
        transfer = self.page.evaluate_handle(
            """files => {
                const transfer = new DataTransfer();
                for (const [name, content] of files) {
                    const bytes = Uint8Array.from(atob(content), character => character.charCodeAt(0));
                    transfer.items.add(new File([bytes], name));
                }
                return transfer;
            }""",
            [[name, base64.b64encode(content).decode()] for name, content in files.items()],
        )
        self.page.dispatch_event(selector, "drop", {"dataTransfer": transfer})

    def capture_response(self, action, route):
        """Call `action`, and return the JSON response to the page's request for `route`."""
        with self.page.expect_response(lambda response: route in response.url) as response_info:
            action()
        return response_info.value.json()

    def get_card(self, title):
        return self.page.locator(".card", has=self.page.get_by_role("heading", name=title, exact=True))

    def read_table(self, label):
        """Return the text of each body cell of the table named `label`."""
        rows = self.page.get_by_role("group", name=label, exact=True).locator("tbody tr")
        expect(rows.first).to_be_visible()
        return rows.evaluate_all(
            "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
        )

    def assert_payload_is_escaped(self, locator):
        expect(locator).to_contain_text(XSS_PAYLOAD)
        expect(locator.page.locator("blink, img[src=x]")).to_have_count(0)

    def assert_fits_phone_viewport(self):
        original_size = self.page.viewport_size
        self._resize_viewport(PHONE_VIEWPORT)
        assert self.page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]
        self._resize_viewport(original_size)

    def _resize_viewport(self, size):
        self.page.set_viewport_size(size)
        wait_until(lambda: self.page.evaluate("innerWidth") == size["width"])
        # Charts are redrawn by a ResizeObserver, which has run once the frame after the next one starts.
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def assert_no_errors_or_external_requests(self):
        def is_expected(error):
            return (match := _HTTP_ERROR_PATTERN.match(error)) and int(
                match[1]
            ) in self.expected_error_statuses

        assert [error for error in self._errors if not is_expected(error)] == [], self._errors
        allowed_prefixes = (f"{self.origin}/", f"blob:{self.origin}/", "data:")
        assert self._urls
        assert [url for url in self._urls if not url.startswith(allowed_prefixes)] == []
