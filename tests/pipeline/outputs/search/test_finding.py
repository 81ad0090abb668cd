"""Appearances are stored once, go with the rest of the history, and are ranked as an exact search would."""

import numpy as np
import pytest

from tests.support.history import DAY, NOON, FakeRun, crop_of, publish_entry, rows_of, store
from tracklane.engines.errors import UserError
from tracklane.pipeline.analytics.spans import Spans
from tracklane.pipeline.domain.messages import Attribute
from tracklane.pipeline.domain.outputs import HistorySettings, OutputSettings
from tracklane.pipeline.outputs.history import retention, schema
from tracklane.pipeline.outputs.history.blocks import pack
from tracklane.pipeline.outputs.history.recorder import HistoryRecorder
from tracklane.pipeline.outputs.search import finding, stored
from tracklane.pipeline.outputs.search.results import Filters, TrackKey

X, Y, Z = np.eye(3)


def search(history, vector, **filters):
    with history.reading() as connection:
        return finding.find(connection, lambda *_: np.float32(vector), Filters(**filters))


def ids(history, vector=X, **filters):
    return [match.id for match in search(history, vector, **filters).matches]


def seen(run, *crops, **fields):
    return run.entry(crops[0].time, crops[-1].time + 1, appearances=list(crops), **fields)


def packed_tracks(history):
    return sum(row.size or 0 for row in rows_of(history, schema.appearance_blocks))


def test_a_track_has_the_mean_of_its_crops_and_its_best_picture_however_they_are_delivered(history):
    run, helmet = FakeRun(), {"helmet": Attribute("yes", 0.9)}
    first = seen(run, crop_of(7, X, NOON + 1, frame=1, label="bicycle"))
    best = seen(run, crop_of(7, Y, NOON + 2, frame=2, quality=3.0))
    late = seen(run, crop_of(7, Y, NOON + 3, frame=3, quality=2.0))
    end = run.entry(NOON, NOON + 9, events=[run.event(NOON + 8, "track_ended", id=7, attributes=helmet)])
    for entries in [best, best], [end], [late, first], [first, best, late]:
        store(history, *entries)
        list(pack(history))
    (match,) = search(history, X).matches
    assert match.score == pytest.approx(5**-0.5, abs=0.001)
    assert (match.key, match.time, match.label) == (("door", run.name, 7), NOON + 2, "person")
    assert match.attributes == helmet and match.has_picture
    with history.reading() as connection:
        assert stored.picture_of(connection, match.key) == b"2"
        others = match.key._replace(id=8), match.key._replace(id=2**70), match.key._replace(camera="yard")
        assert stored.with_appearances(connection, [match.key, *others]) == {match.key}
        assert stored.picture_of(connection, others[1]) is None


def test_blocks_and_rows_give_the_order_of_an_exact_search(history):
    random, run = np.random.default_rng(0), FakeRun()
    vectors = 1 + 0.05 * random.normal(size=(1500, 32))  # So alike that the codes alone would misplace them.
    labels = random.choice(["car", "Traffic_Light"], len(vectors)).tolist()
    crops = [crop_of(n, vectors[n], NOON + n, label=labels[n]) for n in range(len(vectors))]
    exact = np.array([np.frombuffer(crop.vector, "<f2") for crop in crops], np.float32)
    exact /= np.linalg.norm(exact, axis=1, keepdims=True)
    query = exact[0] - exact[1] / 2
    order = np.argsort(-exact @ query).tolist()
    store(history, seen(run, *crops[:1200]))
    list(pack(history))
    store(history, seen(run, *crops[1200:]))
    for packed in 1024, 1500:
        assert packed_tracks(history) == packed
        assert ids(history, query) == order[:20] and search(history, query).searched == 1500
        times = Spans.between(1000 * (NOON + 1000), 1000 * (NOON + 1100))
        wanted = [n for n in order if 1000 <= n < 1100 and labels[n] != "car"]
        assert ids(history, query, times=times, labels=["traffic light"], count=500) == wanted
        list(pack(history))


def test_a_stored_track_finds_others_of_its_space_on_any_camera(history):
    run = FakeRun()
    store(history, seen(run, crop_of(1, X), crop_of(2, Y), crop_of(3, [1, 0], space="other")))
    store(history, seen(run, crop_of(1, X + Y / 2, picture=b"")), camera="yard")
    store(history, run.entry(NOON, NOON + 1), camera="hall")
    with history.reading() as connection:
        found = finding.find_similar(connection, TrackKey("door", run.name, 1), Filters())
        assert stored.searchable_cameras(connection) == {"door", "yard"}
        with pytest.raises(stored.NoAppearance):
            finding.find_similar(connection, TrackKey("hall", run.name, 1), Filters())
        only_yard = finding.find_similar(connection, TrackKey("door", run.name, 2), Filters(cameras=["yard"]))
    assert [(each.camera, each.id, each.has_picture) for each in found.matches] == [
        ("yard", 1, False),
        ("door", 2, True),
    ]
    assert found.searched == 2 and len(found.notes) == 2
    assert found.notes[0].startswith("hall: no appearances") and "1 track could not" in found.notes[1]
    assert [each.camera for each in only_yard.matches] == ["yard"] and not only_yard.notes
    assert "There are: person" in search(history, X, cameras=["yard"], labels=["cat"]).notes[0]
    with pytest.raises(UserError, match="named 'yart'"):
        search(history, X, cameras=["yart"])


def test_a_track_that_outlives_its_cameras_embedder_takes_the_later_one(history):
    run = FakeRun()
    old, new = seen(run, crop_of(1, [0, 1], space="old", quality=9.0)), seen(run, crop_of(1, X, frame=5))
    for entry in old, new, old:
        store(history, entry)
        list(pack(history))
    assert [row.space for row in rows_of(history, schema.appearance_blocks)] == ["test"]
    assert [each.score for each in search(history, X).matches] == [1]


def test_footage_that_is_run_again_replaces_its_appearances(history):
    first, again = (FakeRun(NOON + n, origin=NOON + n, dated=False, footage="clip") for n in (0, 100))
    early = seen(first, crop_of(1, X, NOON + 1), crop_of(2, X + Y, NOON + 20))
    store(history, early)
    list(pack(history))
    store(history, again.entry(NOON + 100, NOON + 110, appearances=[crop_of(3, Y, NOON + 101)]))
    assert ids(history) == [2, 3] and packed_tracks(history) == 0
    store(history, early)
    assert ids(history) == [2, 3]


def test_appearances_are_undone_with_the_events_before_them(history):
    run = FakeRun(origin=NOON)
    kept, lost = (run.event(NOON + n, "track_started", id=n) for n in (1, 2))
    store(history, run.entry(NOON, NOON + 3, events=[kept]), seen(run, crop_of(1, X)))
    store(history, run.entry(NOON, NOON + 3, events=[lost]))
    store(history, seen(run, crop_of(2, X)))
    undoing = seen(run, crop_of(3, Y), undone=(NOON * 10**6 + 1, NOON * 10**6 + 50))
    for entry in undoing, seen(run, crop_of(4, -X)), undoing:
        store(history, entry)
    assert ids(history) == [1, 3, 4]


def test_appearances_expire_with_the_history_and_are_the_first_to_go(history):
    run = FakeRun()
    for day in range(5):
        now = NOON + day * DAY
        crop = crop_of(day, X, now, picture=np.random.default_rng(day).bytes(300_000))
        store(history, seen(run, crop, events=[run.event(now, "track_ended", id=day)]))
        list(pack(history))
        list(retention.trim(history, HistorySettings(keep_days=2), now))
    assert ids(history) == [2, 3, 4] and packed_tracks(history) == 0
    assert "no longer keeps" in search(history, X).notes[0]
    assert not search(history, X, times=Spans.between(1000 * now)).notes
    list(retention.trim(history, HistorySettings(max_gb=0.0005), now))
    assert ids(history) == [4] and len(rows_of(history, schema.tracks)) == 3
    list(retention.trim(history, HistorySettings(max_gb=0.0002), now))
    list(pack(history))
    assert not rows_of(history, schema.appearances) and not rows_of(history, schema.appearance_blocks)


def test_the_recorder_packs_what_it_stored_before_it_stops(client, history, history_location, tmp_path):
    publish_entry(client, seen(FakeRun(), crop_of(1, X), crop_of(2, Z)))
    settings = OutputSettings(folder=str(tmp_path), history=HistorySettings(url=history_location))
    HistoryRecorder(client, settings, takes_strays=True).finish({})
    assert ids(history, Z) == [2, 1] and packed_tracks(history) == 2
