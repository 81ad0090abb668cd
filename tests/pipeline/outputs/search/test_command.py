"""`tracklane find` finds the history, describes the picture as the cameras did, and explains what fails."""

import json
import shutil

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.crop_models import write_tiny_embedder
from tests.support.history import NOON, FakeRun, crop_of, store
from tracklane.cli.find import find
from tracklane.engines.appearance import appearance_vector, space_of
from tracklane.engines.backends import open_runner
from tracklane.engines.crop_model import CropModel
from tracklane.engines.errors import UserError
from tracklane.pipeline.domain.messages import Attribute
from tracklane.pipeline.outputs.history.database import History

RED, GREEN, BLUE = 200 * np.eye(3) + 20
OUTFITS = {1: (RED, BLUE), 2: (BLUE, RED), 3: (GREEN, BLUE)}


def person(track, seed=0):
    """An RGB crop with a top and trousers."""
    plain = np.repeat(OUTFITS[track], 40, axis=0)[:, None]
    return (plain + np.random.default_rng(seed).normal(0, 6, (80, 32, 3))).clip(0, 255).astype(np.uint8)


def saved(path, picture):
    cv2.imwrite(str(path), picture[..., ::-1])
    return path


def record(folder, camera="door", embedder=None):
    """Stores each of the `OUTFITS` as a track. The third has no picture."""
    run, crops = FakeRun(), []
    model = embedder and CropModel(embedder.manifest, open_runner(embedder, "openvino"))
    about = {
        "space": space_of(embedder and embedder.digest),
        "model": str(embedder.folder) if embedder else "",
    }
    for track in OUTFITS:
        vector = appearance_vector(person(track), model and model.run([person(track)])[0])
        crops.append(crop_of(track, vector, NOON + track, picture=b"JPEG %d" % track * (track < 3), **about))
    end = run.event(NOON + 9, "track_ended", id=2, attributes={"hat": Attribute("[red]", 1.0)})
    with History(str(folder / "history.sqlite")) as history:
        store(history, run.entry(NOON, NOON + 9, events=[end], appearances=crops), camera=camera)


def run_find(*arguments):
    return CliRunner().invoke(find, list(map(str, arguments)), catch_exceptions=False)


def found(*arguments):
    done = run_find(*arguments, "--json")
    return json.loads(done.stdout), done.stderr


def test_it_ranks_tracks_for_a_crop_or_a_box_and_saves_their_pictures(tmp_path):
    record(tmp_path, camera="../door")
    crop = saved(tmp_path / "crop.jpg", person(2, seed=1))
    rows, notes = found(crop, tmp_path, "--out", tmp_path / "found")
    assert (rows[0]["camera"], rows[0]["id"], rows[0]["time"]) == ("../door", 2, NOON + 2)
    assert rows[0]["score"] > rows[1]["score"] >= rows[2]["score"]
    files = {row["id"]: row["picture"] for row in rows}
    assert files[2] == str(best := tmp_path / "found/001-..%2Fdoor-2.jpg") and best.read_bytes() == b"JPEG 2"
    assert files[3] is None and "no picture" in notes

    scene = saved(tmp_path / "scene.png", np.hstack([person(2), person(3), person(1), person(2)]))
    for box, track in ("[32.0, 0, 64, 80]", 3), ("0.5,0,0.75,1", 1):
        assert [row["id"] for row in found(scene, tmp_path, "--box", box, "--count", 1)[0]] == [track]
    assert [row["id"] for row in found(crop, tmp_path, "--since", "2026-01-01T12:00:03Z")[0]] == [3]

    table = run_find(crop, "--state-dir", tmp_path, "--tz", "UTC").stdout.splitlines()
    assert (
        table[1].split()[:5] == ["../door", "2", "2026-01-01", "12:00:02", "UTC"] and "hat: [red]" in table[1]
    )


def test_an_embedders_tracks_need_that_very_embedder(tmp_path):
    record(tmp_path)
    record(tmp_path, "yard", write_tiny_embedder(tmp_path / "model"))
    options = saved(tmp_path / "crop.png", person(1)), tmp_path
    rows, notes = found(*options)
    assert {(row["camera"], row["id"], round(row["score"], 2)) for row in rows[:2]} == {
        ("door", 1, 1),
        ("yard", 1, 1),
    }
    assert len(rows) == 6 and "different scales" in notes

    shutil.copytree(tmp_path / "model", tmp_path / "moved")
    (manifest,) = (tmp_path / "model").glob("*.json")
    manifest.write_text(manifest.read_text().replace("quarters", "retrained"))
    rows, notes = found(*options)
    assert len(rows) == 3 and "3 tracks could not be compared" in notes and "has changed" in notes
    shutil.rmtree(tmp_path / "model")
    with pytest.raises(UserError, match="cannot be opened"):
        found(*options, "--camera", "yard")
    assert found(*options, "--camera", "yard", "--model", tmp_path / "moved")[0][0]["id"] == 1


def test_it_says_why_it_cannot_search(tmp_path):
    crop = saved(tmp_path / "crop.png", person(1))
    with pytest.raises(UserError, match="holds no history"):
        found(crop, tmp_path)
    with History(str(tmp_path / "history.sqlite")) as history:
        store(history, FakeRun().entry(NOON, NOON + 9, [NOON]))
    for arguments, cause in [
        ([crop, tmp_path], "search: true"),
        ([crop, "--history", "off"], "switched off"),
        ([tmp_path / "history.sqlite", tmp_path], "not an image"),
        ([crop, crop], "not a database"),
        ([crop, tmp_path, "--box", "40,0,90,50"], "32x80 pixels"),
    ]:
        with pytest.raises(UserError, match=cause):
            found(*arguments)
    for box in "1,2,3", "9,0,3,5", "0,0,inf,5", "a,b,c,d":
        assert "is not left, top" in run_find(crop, tmp_path, "--box", box).stderr
