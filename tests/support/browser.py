"""A real browser, and a user who works the web view with a mouse or a finger."""

import contextlib
import shutil
from urllib.parse import urlencode

from playwright.sync_api import expect, sync_playwright

from tests.support.web import TOKEN

_SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True},
}
LOOKS = {
    f"{screen}-{scheme}": options | {"color_scheme": scheme, "timezone_id": "Pacific/Chatham"}
    for screen, options in _SCREENS.items()
    for scheme in ("light", "dark")
}
"""The browser's time zone is no site's, so a time that wrongly goes through it shows."""


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


class User(contextlib.AbstractContextManager):
    """One tab. When it closes, it checks that no script failed, and that no request left the site."""

    def __init__(self, browser, site, look, token=TOKEN):
        self.site, self.look, self.has_touch = site, look, "phone" in look
        self.page = browser.new_context(**LOOKS[look]).new_page()
        self.dialog, self.toast = self.page.get_by_role("dialog"), self.page.locator("#toast")
        self.canvas = self.page.locator("#close-up canvas[data-frame]")
        self._errors, self._requests = [], []
        self.page.on("pageerror", lambda error: self._errors.append(error.stack))
        self.page.on("request", lambda request: self._requests.append(request.url))
        if token:
            self.page.request.post(site.url, form={"token": token})

    def __exit__(self, *_):
        was_hacked = self.page.evaluate("window.hacked")
        self.page.context.close()
        assert not self._errors and not was_hacked, self._errors
        assert all(url.removeprefix("blob:").startswith(f"{self.site.url}/") for url in self._requests)

    def open(self, **parameters):
        """Goes to the screen that has these parameters in its address."""
        self.page.goto(f"{self.site.url}/#{urlencode(parameters)}")
        expect(self.page.locator("main > *")).to_be_attached()
        return self.page

    def watch(self, camera):
        """Opens a camera, and waits for its picture."""
        self.open(camera=camera)
        expect(self.canvas).to_be_visible()
        return self.page

    def hit(self, target, **options):
        (target.tap if self.has_touch else target.click)(**options)

    def button(self, name):
        """The button of this name, in the dialog if one is open."""
        within = self.dialog if self.dialog.count() else self.page.locator("main")
        return within.get_by_role("button", name=name, exact=True).filter(visible=True)

    def press(self, name):
        self.hit(self.button(name))

    def fill(self, **fields):
        for label, text in fields.items():
            self.dialog.get_by_label(label, exact=True).fill(str(text))

    def unfold(self, title):
        """Opens a folded part of the dialog, and returns it."""
        self.hit(summary := self.dialog.locator("summary", has_text=title).first)
        return summary.locator("..")

    def tick(self, section, *names):
        opened = self.unfold(section)
        for name in names:
            self.hit(opened.get_by_label(name, exact=True))

    def submit(self, action="Save", **fields):
        """Fills in the dialog, presses its button, and waits for it to close."""
        expect(self.dialog).to_be_visible()
        self.fill(**fields)
        self.press(action)
        expect(self.dialog).to_have_text([])  # If it stays open, this shows its error.

    def pixel(self, x, y):
        """Where a point of the picture is in the window."""
        box = self.canvas.bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def point_at(self, *points):
        for point in points:
            (self.page.touchscreen.tap if self.has_touch else self.page.mouse.click)(*self.pixel(*point))

    def draw_line(self, points):
        self.press("Draw line")
        self.point_at(*points)
        expect(self.dialog).to_be_visible()

    def drag(self, start, end):
        """Drags from one point of the picture to another."""
        start, end = self.pixel(*start), self.pixel(*end)
        if self.has_touch:
            session = self.page.context.new_cdp_session(self.page)
            for kind, places in ("touchStart", [start]), ("touchMove", [end]), ("touchEnd", []):
                touches = [{"x": x, "y": y} for x, y in places]
                session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
                self.page.wait_for_timeout(100)  # A fling would swallow the next tap.
        else:
            self.page.mouse.move(*start)
            self.page.mouse.down()
            self.page.mouse.move(*end)
            self.page.mouse.up()

    def wait_for(self, condition, seconds=60):
        """Does as `servers.wait_for`, but lets the page's events and routes run meanwhile."""
        for _ in range(20 * seconds):
            if value := condition():
                return value
            self.page.wait_for_timeout(50)
        raise AssertionError(f"still false after {seconds} s")
