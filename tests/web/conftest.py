"""A file's tests share one site and browser. Each runs on a desktop and a phone, in light and dark."""

import contextlib

import numpy as np
import pytest

from tests.support.browser import LOOKS, User, Windows, chromium
from tests.support.patches import HEIGHT, WIDTH, picture, write_clip
from tests.support.web import Site


@pytest.fixture(scope="module")
def windows():
    with chromium() as browser, Windows(browser) as opened:
        yield opened


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, patch_model):
    with Site(tmp_path_factory.mktemp("site"), patch_model) as started:
        yield started


@pytest.fixture
def site(shared_site):
    yield shared_site
    shared_site.remove_added()


@pytest.fixture(params=LOOKS)
def user(request, windows, site):
    with User(windows, site, request.param) as opened:
        yield opened


@pytest.fixture
def users(windows, site):
    """A user for each look, all at once, for what takes the pipeline some seconds to bring about."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(User(windows, site, look)) for look in LOOKS]


@pytest.fixture(scope="session")
def one_way(tmp_path_factory):
    """A clip of two seconds, in which the red patch goes once from right to left."""

    def red(frame):
        left = max(630 - 16 * frame, -100)
        return [left, 60, left + 100, 220]

    return write_clip(tmp_path_factory.mktemp("video") / "one-way.mp4", 50, draw=lambda at: picture(at, red))


@pytest.fixture(scope="session")
def standing(tmp_path_factory):
    """A clip in which nothing moves, at five frames a second. It costs little, however many cameras play it.

    Its keyframes differ by a sensor's faint noise, or it would count as frozen after a minute.
    """

    def draw(frame):
        return picture(0) + np.random.default_rng(frame // 2).integers(0, 4, (HEIGHT, WIDTH, 1), np.uint8)

    return write_clip(
        tmp_path_factory.mktemp("video") / "standing.mp4", 20, draw=draw, rate=5, g="2", qp="24"
    )
