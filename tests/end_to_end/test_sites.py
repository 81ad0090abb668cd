"""Counts on real video of a junction, a doorway and people whose feet are below the picture."""

import pytest

from tests.support.sites import SITES, count, video_of


@pytest.mark.parametrize("name", ["junction", "junction-4fps", "feet-cut-off", "doorway"])
def test_yolox_nano_counts_exactly(name, shared_data, yolox, tmp_path):
    site = SITES[name]
    assert count(site, video_of(site, shared_data, tmp_path), yolox.folder) == site.right
