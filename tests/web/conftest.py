"""A file's tests share one site and browser. Each runs on a desktop and a phone, in light and dark."""

import contextlib

import numpy as np
import pytest

from tests.support.browser import LOOKS, User, chromium
from tests.support.patches import HEIGHT, WIDTH, picture, write_clip
from tests.support.web import Site


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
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
def user(request, browser, site):
    with User(browser, site, request.param) as opened:
        yield opened


@pytest.fixture
def users(browser, site):
    """A user for each look, all at once, for what takes the pipeline some seconds to bring about."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(User(browser, site, look)) for look in LOOKS]


@pytest.fixture(scope="session")
def one_way(tmp_path_factory):
    """A clip of two seconds, in which the red patch goes once from right to left."""

    def red(frame):
        left = max(630 - 16 * frame, -100)
        return [left, 60, left + 100, 220]

    return write_clip(tmp_path_factory.mktemp("video") / "one-way.mp4", 50, draw=lambda at: picture(at, red))


@pytest.fixture(scope="session")
def standing(tmp_path_factory):
    """A clip in which nothing moves. It costs little, however many cameras play it.

    Its keyframes differ by a sensor's faint noise, or it would count as frozen after a minute.
    """

    def draw(frame):
        return picture(0) + np.random.default_rng(frame // 5).integers(0, 4, (HEIGHT, WIDTH, 1), np.uint8)

    return write_clip(tmp_path_factory.mktemp("video") / "standing.mp4", 50, draw=draw, g="5", qp="24")
