"""Track IDs through restarts, losses of state, upgrades and clocks that go wrong."""

from hypothesis import given
from hypothesis import strategies as st

from tracklane.pipeline.domain.track_ids import first_id, short_id

NOW = 1_800_000_000.0


@given(
    sessions=st.lists(st.tuples(st.floats(-1e9, 1e9), st.integers(0, 3000)), min_size=2, max_size=20),
    saved=st.sampled_from([None, 18, 1_799_999_999_000_057]),
    live=st.booleans(),
)
def test_whatever_the_clock_does_neither_an_id_nor_a_short_one_repeats(sessions, saved, live):
    ids = []
    for clock_error, tracks in sessions:
        first = first_id(NOW + clock_error, saved, live)
        saved = first + tracks
        ids += range(first, saved)
    assert all(0 < each < 10**15 for each in ids)
    assert len(set(map(short_id, ids))) == len(ids)


@given(seconds=st.floats(0.2, 3600), live=st.booleans())
def test_an_emptied_redis_repeats_no_id(seconds, live):
    before, after = (first_id(at, None, live) for at in (NOW, NOW + seconds))
    tracks = int(20 * seconds)
    assert before + tracks <= after
    if live:
        assert not set(map(short_id, range(before, before + tracks))) & {
            short_id(after),
            short_id(after + 99),
        }


def test_a_live_camera_passes_over_the_tracks_that_redis_may_have_lost():
    saved = first_id(NOW, None, live=True)
    assert first_id(NOW - 60, saved, live=True) > saved + 50


def test_a_recordings_short_ids_count_from_one_without_a_gap():
    first = first_id(NOW, None, live=False)
    assert [short_id(first), short_id(first_id(NOW + 5, first + 7, live=False))] == [1, 8]
