"""The RTSP camera that the tests of live video share."""

import pytest

from tests.support.live import frames_of, watch
from tests.support.servers import publishing, rtsp_server


@pytest.fixture(scope="module")
def server(tmp_path_factory, clip):
    """The URL of an RTSP server that plays the clip at /camera."""
    with rtsp_server(tmp_path_factory.mktemp("rtsp")) as url, publishing(clip, f"{url}/camera"):
        frames_of(watch(f"{url}/camera"), 1)
        yield url
