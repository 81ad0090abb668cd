"""Every screen fits its window, and can be used with a finger or the keyboard."""

import itertools
import random

import pytest
from playwright.sync_api import expect

from tests.support.patches import write_turned
from tests.support.web import GATE

LONG_NAME = "The loading bay behind the north warehouse, seen from its roof"


@pytest.fixture(scope="module")
def site(shared_site, standing, tmp_path_factory):
    shapes = {"lines": {"gate": GATE}, "zones": {"yard": [*GATE, [0, 1], [0, 0]]}}
    shared_site.add(LONG_NAME, standing, **shapes)
    shared_site.add("portrait", write_turned(standing, tmp_path_factory.mktemp("video") / "tall.mp4", 1))
    return shared_site


def test_every_screen_fits_and_its_controls_suit_a_finger_and_the_keyboard(site, user):
    user.wait_for(lambda: LONG_NAME in str(site.api("GET", "history")))
    for parameters, last_to_come, openers in (
        ({}, ".event", ["Add camera"]),
        ({"camera": LONG_NAME}, ".event", ["Settings", "Edit yard", "Remove gate"]),
        ({"view": "review"}, ".track svg", []),
        ({"view": "counts"}, "#totals", []),
        ({"view": "counts", "camera": LONG_NAME}, ".counted canvas", []),
        ({"view": "alerts"}, ".empty", ["Add alert"]),
    ):
        page = user.open(**parameters)
        expect(page.locator(last_to_come).first).to_be_attached()
        user.check_layout()
        for opener in openers:
            user.press(opener)
            expect(user.dialog).to_be_visible()
            user.dialog.locator("details").evaluate_all("all => all.forEach((each) => (each.open = true))")
            user.check_layout()
            page.keyboard.press("Escape")
            expect(user.dialog).to_have_count(0)


def test_text_follows_the_colour_scheme_and_stands_out(user):
    def luminance(colour):
        channels = (int(each) / 255 for each in colour.strip("rgb()").split(",")[:3])
        return sum(share * each**2.2 for share, each in zip((0.2126, 0.7152, 0.0722), channels, strict=True))

    page = user.watch(LONG_NAME)
    background = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (background < 0.1) == ("dark" in user.look)
    texts = page.locator("h1, small, dt, .state, .shape-name, .danger, nav a")
    for colour in set(texts.evaluate_all("all => all.map((each) => getComputedStyle(each).color)")):
        darker, lighter = sorted((background, luminance(colour)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour


def test_an_error_leaves_the_dialogs_buttons_on_the_screen(user):
    user.open()
    user.press("Add camera")
    for title in "Classes", "Filters", "Snapshots and clips":
        user.unfold(title)
    user.fill(Name="door", Source="/" + "no such folder/" * 40)
    user.press("Test connection")
    for each in user.dialog.locator("footer .error"), user.button("Cancel"), user.button("Test connection"):
        expect(each).to_be_in_viewport(ratio=1)
    (last := user.dialog.get_by_label("Larger stream")).scroll_into_view_if_needed()
    expect(last).to_be_in_viewport(ratio=0.9)


def test_a_portrait_camera_fills_a_phones_width_and_fits_a_desktops_height(user):
    page = user.watch("portrait")
    box = user.canvas.bounding_box()
    assert box["width"] / box["height"] == pytest.approx(9 / 16, abs=0.01)
    if user.has_touch:
        assert box["width"] > 0.9 * page.viewport_size["width"]
    else:
        expect(user.canvas).to_be_in_viewport(ratio=0.99)


def test_the_tools_do_not_cover_the_picture_that_is_being_edited(user):
    page = user.watch(LONG_NAME)
    user.press("Move yard")
    tools = page.locator(".toolbars").bounding_box()
    assert tools["y"] + tools["height"] <= user.canvas.bounding_box()["y"]
    expect(user.canvas).to_be_in_viewport(ratio=0.99)


def test_labels_hide_neither_objects_nor_each_other(user):
    """It paints a crowd as the page does, and records the labels' boxes."""
    chance, page = random.Random(1), user.open(view="alerts")
    corners = [(chance.uniform(0, 0.9), chance.uniform(0, 0.8)) for _ in range(25)]
    boxes = [[x, y, x + 0.05, y + 0.2] for x, y in corners]
    width, height, labels = page.evaluate(
        """async (boxes) => {
            const { paint } = await import("./static/picture/paint.js");
            const canvas = document.body.appendChild(document.createElement("canvas"));
            canvas.style.cssText = "width: 90vw; height: 50vw";
            const labels = [];
            canvas.getContext("2d").roundRect = (x, y, w, h) => labels.push([x, y, x + w, y + h]);
            const objects = boxes.map((box, at) => ({ id: at + 1, label: "person", box, trail: [box] }));
            const gate = { kind: "lines", name: "gate", points: [[0.5, 0], [0.5, 1]] };
            paint(canvas, { objects, shapes: [gate] });
            return [canvas.clientWidth, canvas.clientHeight, labels];
        }""",
        boxes,
    )
    objects = [
        [left * width, top * height, right * width, bottom * height] for left, top, right, bottom in boxes
    ]
    assert len(labels) > len(boxes) / 2
    for a, b in [*itertools.combinations(labels, 2), *itertools.product(labels, objects)]:
        assert min(a[2], b[2]) - max(a[0], b[0]) < 0.01 or min(a[3], b[3]) - max(a[1], b[1]) < 0.01
