"""Drawing, correcting and removing lines and zones in the page."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import User
from tests.support.web import GATE

LINE = [[0.7, 0.2], [0.7, 0.8]]
SQUARE = [[0.2, 0.2], [0.6, 0.2], [0.6, 0.8], [0.2, 0.8]]


@pytest.fixture(scope="module", autouse=True)
def door(shared_site, standing):
    shared_site.add("door", standing)


@pytest.fixture
def site(shared_site):
    """The camera stays from test to test, and only its shapes are removed."""
    yield shared_site
    for kind, named in shared_site.cameras()["door"]["shapes"].items():
        for name in named:
            shared_site.api("DELETE", kind, camera="door", name=name)


def shapes(site, kind="lines"):
    return site.cameras()["door"]["shapes"].get(kind, {})


def is_near(points, expected):
    return np.shape(points) == np.shape(expected) and np.allclose(points, expected, atol=0.015)


def test_two_people_who_save_line_1_do_not_overwrite_each_other(windows, site, user):
    with User(windows, site, user.look) as other:
        for each, points in (user, LINE), (other, SQUARE[1:3]):
            each.watch("door")
            each.draw_line(points)
            expect(each.dialog.get_by_label("Name")).to_have_value("line 1")
        user.submit()
        other.press("Save")
        expect(other.dialog.locator(".error")).to_contain_text("'line 1' is taken")
        other.submit(Name="mine")
    assert is_near(shapes(site)["line 1"], LINE) and is_near(shapes(site)["mine"], SQUARE[1:3])


def test_a_flip_that_fails_says_so(site, user):
    site.api("PUT", "lines", GATE, camera="door", name="gate")
    page = user.watch("door")
    page.route("**/api/shapes?*", lambda route: route.abort(), times=1)
    user.press("Flip gate")
    expect(user.toast).to_contain_text("not answering")
    expect(user.toast).to_be_in_viewport(ratio=1)

    def overtake(route):
        site.api("PUT", "lines", LINE, camera="door", name="gate")
        route.continue_()

    page.route("**/api/shapes?*", overtake, times=1)
    user.press("Flip gate")
    expect(user.toast).to_contain_text("Someone else has changed 'gate'")
    assert shapes(site) == {"gate": LINE}


def test_a_change_starts_from_the_one_before_also_while_the_server_is_slow(site, windows):
    site.api("PUT", "lines", GATE, camera="door", name="gate")
    with User(windows, site, "desktop-light") as user:
        # Each listing of the cameras is now still under way when the next routine one begins.
        user.watch("door").evaluate(
            """() => {
                const prompt = fetch;
                const late = (reply) => new Promise((give) => setTimeout(give, 1200, reply));
                window.fetch = (url, init) => prompt(url, init).then(url.includes("cameras") ? late : null);
            }"""
        )
        user.press("Flip gate")
        user.page.wait_for_function(
            """() => {
                if (!document.querySelector("#toast").textContent.includes("Flipped")) return false;
                document.querySelector("#toast").replaceChildren();
                document.querySelector("[aria-label='Flip gate']").click();
                return true;
            }"""
        )
        expect(user.toast).to_contain_text("Flipped gate")
    assert shapes(site) == {"gate": GATE}


def test_a_line_is_moved_renamed_and_removed_and_each_step_undone(site, user):
    site.api("PUT", "lines", LINE, camera="door", name="gate")
    user.watch("door")
    user.press("Move gate")
    user.drag((0.7, 0.2), (0.5, 0.3))
    user.drag((0.6, 0.55), (0.4, 0.55))
    user.press("Done")
    expect(user.toast).to_contain_text("Moved gate")
    moved = shapes(site)
    assert is_near(moved["gate"], [[0.3, 0.3], [0.5, 0.8]])

    user.press("Edit gate")
    user.tick("Classes", "red")
    user.submit(Name="exit")
    renamed = shapes(site)
    assert renamed == {"exit": {"points": moved["gate"], "classes": ["red"]}}
    user.press("Remove exit")
    expect(user.dialog).to_contain_text("What it has counted stays in the history")
    user.submit("Remove")
    assert not shapes(site)

    for earlier in renamed, moved, {"gate": LINE}:
        user.toast.evaluate("node => node.replaceChildren()")
        user.press("Undo")
        expect(user.toast).to_contain_text("Undone")
        assert shapes(site) == earlier
    expect(user.button("Undo")).to_be_disabled()


def test_a_zone_is_drawn_with_undo_and_done_and_then_reshaped(site, user):
    page = user.watch("door")
    user.press("Draw zone")
    expect(page.locator("#hint")).to_contain_text("Tap its" if user.has_touch else "Click its")
    user.point_at(*SQUARE[:2])
    expect(user.button("Done")).to_be_disabled()
    user.point_at((0.9, 0.9))
    user.press("Undo")
    user.point_at(*SQUARE[2:])
    user.press("Done")
    user.submit(**{"Name": "yard", "Tell me of stays longer than, in seconds": 90})
    assert is_near(shapes(site, "zones")["yard"]["points"], SQUARE)

    user.press("Move yard")
    user.press("Add a corner after point 2")
    user.drag((0.6, 0.5), (0.8, 0.5))
    user.press("Point 2")
    user.press("Remove corner")
    user.press("Done")
    expect(user.toast).to_contain_text("Moved yard")
    zone = shapes(site, "zones")["yard"]
    assert is_near(zone["points"], [SQUARE[0], [0.8, 0.5], *SQUARE[2:]]) and zone["dwell_seconds"] == 90
    user.press("Edit yard")
    user.submit(**{"Tell me of stays longer than, in seconds": 0.5})
    expect(page.locator(".events")).to_contain_text("has stayed in yard")


def test_the_tap_that_ends_a_line_does_not_press_the_dialog_under_it(site, user):
    page = user.watch("door")
    user.draw_line(LINE)
    cancel = user.button("Cancel").bounding_box()
    user.press("Cancel")
    user.press("Draw line")
    page.evaluate(
        """() => {
            window.clicks = 0;
            addEventListener("click", ({ target }) => target.closest("dialog") && clicks++, true);
        }"""
    )
    picture = user.canvas.bounding_box()
    middle = cancel["x"] + cancel["width"] / 2, cancel["y"] + cancel["height"] / 2
    end = (middle[0] - picture["x"]) / picture["width"], (middle[1] - picture["y"]) / picture["height"]
    assert all(0 < each < 1 for each in end), "Cancel must lie over the picture for this to test anything."
    user.point_at((0.1, 0.5), end)
    user.submit(Name="kept")
    assert list(shapes(site)) == ["kept"] and page.evaluate("clicks") == 1


def test_a_line_is_drawn_and_moved_with_the_keyboard_alone(site, user):
    def tab_to(name):
        for _ in range(40):
            keys.press("Tab")
            if (
                page.evaluate(
                    "(({ ariaLabel, textContent }) => ariaLabel ?? textContent)(document.activeElement)"
                )
                == name
            ):
                return
        raise AssertionError(f"Tab does not reach {name}.")

    def press(*names):
        for name in names:
            keys.press(name)

    keys = (page := user.watch("door")).keyboard
    expect(user.button("Draw line")).to_be_enabled()
    tab_to("Draw line")
    press("Enter", "ArrowUp", "Enter", *["ArrowDown"] * 15, "Enter")
    expect(user.dialog.get_by_label("Name")).to_be_focused()
    keys.type("gate\n")
    expect(user.toast).to_contain_text("Added gate")
    expect(user.button("Draw line")).to_be_focused()
    tab_to("Move gate")
    press("Enter", *["ArrowLeft"] * 5)
    tab_to("Done")
    press("Enter")
    expect(user.toast).to_contain_text("Moved gate")
    assert shapes(site) == {"gate": [[0.4, 0.48], [0.5, 0.78]]}
