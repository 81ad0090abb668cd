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
LOOKS = [f"{screen}-{scheme}" for screen in _SCREENS for scheme in ("light", "dark")]
_TIME_ZONE = "Pacific/Chatham"
"""It is no site's, so a time that wrongly goes through the browser's zone shows."""
_UNUSED_FEATURES = (
    # Chromium loads parts of its own unseen toolbar as web pages, which cost as much as ours.
    *("InitialWebUI", "PreloadTopChromeWebUI", "WebUIReloadButton", "SpareRendererForSitePerProcess"),
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup"),
    # This list takes the place of Playwright's, which has these.
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "DestroyProfileOnBrowserClose", "HttpsUpgrades"),
    *("HttpsFirstBalancedModeAutoEnable", "LensOverlay", "MediaRouter", "PaintHolding"),
    *("SuppressFullscreenFromUnfocusedView", "ThirdPartyStoragePartitioning"),
    *("AvoidCorsURLLoaderRestartOnRedirect", "OptimizationHints", "NetworkTimeServiceQuerying"),
    *("AimEnabled", "PreconnectToSearch"),
)
_FINGER_PIXELS, _POINTER_PIXELS = 44, 24
_CONTROLS = (
    "a[href], button, summary, select, textarea, input:not([type=checkbox]), label.check, [role=slider]"
)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        unused = f"--disable-features={','.join(_UNUSED_FEATURES)}"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[unused])


class Windows(contextlib.AbstractContextManager):
    """A browser's window for each kind of screen. A new tab costs much less than a new window."""

    def __init__(self, browser):
        self._browser, self._contexts = browser, {}

    def __exit__(self, *_):
        for context in self._contexts.values():
            context.close()

    def new_tab(self, look):
        screen, scheme = look.split("-")
        if screen not in self._contexts:
            self._contexts[screen] = self._browser.new_context(**_SCREENS[screen], timezone_id=_TIME_ZONE)
            self._contexts[screen].new_page()  # A window closes with its last tab.
        page = self._contexts[screen].new_page()
        page.emulate_media(color_scheme=scheme)
        return page


class User(contextlib.AbstractContextManager):
    """One tab. When it closes, it checks that no script failed, and that no request left the site.

    The tabs of one screen share their cookies, so users who are there at once have the same token.
    """

    def __init__(self, windows, site, look, token=TOKEN):
        self.site, self.look, self.has_touch = site, look, "phone" in look
        self.page = windows.new_tab(look)
        self.dialog, self.toast = self.page.locator("dialog[open]"), self.page.locator("#toast")
        self.canvas = self.page.locator("#close-up canvas[data-frame]")
        self._errors, self._requests = [], []
        self.page.on("pageerror", lambda error: self._errors.append(error.stack))
        self.page.on("request", lambda request: self._requests.append(request.url))
        if token:
            self.page.request.post(site.url, form={"token": token}, max_redirects=0)
        else:
            self.page.context.clear_cookies()

    def __exit__(self, *_):
        with contextlib.closing(self.page):
            was_hacked = self.page.evaluate("window.hacked")
        assert not self._errors and not was_hacked, self._errors
        assert all(url.removeprefix("blob:").startswith(f"{self.site.url}/") for url in self._requests)

    def open(self, **parameters):
        """Goes to the screen that has these parameters in its address, and waits until it is shown."""
        url = f"{self.site.url}/#{urlencode(parameters)}"
        if url != self.page.url:
            self.page.evaluate("document.querySelector('main > *')?.classList.add('left')")
            self.page.goto(url)
        self.page.locator("main > :not(.left)").wait_for(state="attached")
        return self.page

    def leave(self):
        """Leaves the site, so that the tab costs nothing while others are in use."""
        assert not self.page.evaluate("window.hacked")
        self.page.goto("about:blank")

    def watch(self, camera):
        """Opens a camera, and waits for its picture."""
        self.open(camera=camera)
        expect(self.canvas).to_be_visible()
        return self.page

    def hit(self, target, **options):
        (target.tap if self.has_touch else target.click)(**options)

    def button(self, name):
        """The button of this name, in the dialog if one is open."""
        within = self.page.locator("dialog[open], body:not(:has(dialog[open])) > main")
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

    def check_layout(self):
        """Checks that the screen fits, and that its controls or a dialog's suit a finger and the keyboard."""
        assert self.page.evaluate("document.documentElement.scrollWidth") == self.page.viewport_size["width"]
        # It is one script, since the page may replace a control between two.
        faults = self.page.evaluate(
            """([selector, least]) => {
                const part = document.querySelector("dialog[open]") ?? document.body;
                const isShown = (each) => each.checkVisibility({ visibilityProperty: true });
                return [...part.querySelectorAll(selector)].filter(isShown).map((control) => {
                    const { width, height, right } = control.getBoundingClientRect();
                    const field = control.control ?? control;
                    const name = field.ariaLabel || control.textContent;
                    return [
                        Math.min(width, height) < least - 0.5 && `${name} is ${width} by ${height}`,
                        right > innerWidth && `${name} is cut off`,
                        !name.trim() && `${control.outerHTML} has no name`,
                        field.tabIndex < 0 && `Tab skips ${name}`,
                    ].filter(Boolean);
                });
            }""",
            [_CONTROLS, _FINGER_PIXELS if self.has_touch else _POINTER_PIXELS],
        )
        assert len(faults) > 1 and not any(faults), faults

    def wait_for(self, condition, seconds=60):
        """Does as `servers.wait_for`, but lets the page's events and routes run meanwhile."""
        for _ in range(20 * seconds):
            if value := condition():
                return value
            self.page.wait_for_timeout(50)
        raise AssertionError(f"still false after {seconds} s")
