"""`tracklane crops`, and the folder that it fills."""

import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.crop_models import write_tiny_embedder
from tracklane.cli import main
from tracklane.engines.appearance import appearance_vector
from tracklane.engines.detector import read_picture
from tracklane.pipeline.crop_export.folder import CropFolder
from tracklane.pipeline.in_process.crops import TrackCrop

COLOURS = [(200, 20, 20), (20, 20, 200), (230, 230, 230)]


def crop(track, frame=0, quality=1.0, label="car"):
    noise = np.random.default_rng([track, frame]).integers(0, 20, (30, 40, 3), np.uint8)
    return TrackCrop(track, label, frame, 1.8e9 + frame, quality, noise + np.uint8(COLOURS[track % 3]))


def folder_at(out, camera="gate", per_track=2, max_tracks=100):
    return CropFolder(out, camera, appearance_vector, per_track, max_tracks)


def contents(out):
    """By folder, the track and frame parts of its files' names."""
    return {each.name: {file.stem.split("_", 2)[2] for file in each.iterdir()} for each in out.iterdir()}


def export(source, out, model, *options, status=0):
    arguments = ["crops", source, "--out", out, "--model", model.folder, *options]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_tracks_that_look_alike_share_a_folder_unless_their_labels_differ(tmp_path):
    folder = folder_at(tmp_path / "out")
    for track in range(9):
        folder.add(crop(track))
    folder.add(crop(9, label="bus"))
    assert folder.group() == (10, 10, 4)
    found = contents(tmp_path / "out")
    assert found.pop("bus-01") == {"track9_frame0"}
    assert sorted(found) == ["car-01", "car-02", "car-03"]
    expected = [[f"track{track}_frame0" for track in range(first, 9, 3)] for first in range(3)]
    assert sorted(map(sorted, found.values())) == expected


def test_only_the_best_crops_of_the_first_tracks_are_kept(tmp_path):
    folder = folder_at(tmp_path / "out", max_tracks=1)
    for frame, quality in enumerate([2, 1, 5, 1.5, 3]):
        folder.add(crop(1, frame, quality))
        folder.add(crop(2, frame, 9))
    assert folder.group(5) == (2, 1, 1)
    assert contents(tmp_path / "out") == {"car-01": {"track1_frame2", "track1_frame4"}}
    assert len({file.name.partition("_frame")[0] for file in tmp_path.rglob("*.jpg")}) == 1


@pytest.mark.parametrize("name", ["../../up", "a/b\\c:d*?", "..", "\u95e8" * 200, "-rf"])
def test_any_name_of_a_camera_or_class_makes_a_plain_file_name(tmp_path, name):
    folder = folder_at(tmp_path / "out", camera=name)
    folder.add(crop(1, label=name))
    folder.group()
    (file,) = tmp_path.rglob("*.jpg")
    assert file.parent.parent == tmp_path / "out"
    for part in (file.stem, file.parent.name):
        assert part[0].isalnum()
        assert part.replace("-", "").replace("_", "").isalnum()


def test_a_user_may_begin_sorting_while_crops_still_come(tmp_path):
    folder = folder_at(tmp_path / "out", per_track=1)
    for track in (1, 2):
        folder.add(crop(track))
    for file in list(tmp_path.rglob("*.jpg")):
        file.rename(tmp_path / file.name)
    (tmp_path / "out/ungrouped/notes.txt").write_text("mine")
    folder.add(crop(1, frame=1, quality=2))
    folder.group(1)
    assert len(list(tmp_path.glob("*.jpg"))) == 2
    assert len(list(tmp_path.glob("out/car-01/*_track1_frame1.jpg"))) == 1
    assert (tmp_path / "out/ungrouped/notes.txt").read_text() == "mine"


def test_a_video_gives_pictures_of_its_objects_and_a_second_export_is_refused(tmp_path, clip, patch_model):
    out = tmp_path / "out"
    assert "of 2 tracks in 2 folders" in export(clip, out, patch_model)
    files = {file: file.read_bytes() for file in out.glob("*/clip_*_track*_frame*.jpg")}
    assert len(files) == 4
    for file in files:
        picture = read_picture(file)
        channel, size = {"red-01": (0, (160, 100)), "blue-01": (2, (60, 80))}[file.parent.name]
        assert picture.mean(axis=(0, 1))[channel] > 180
        assert picture.shape[:2] == pytest.approx(size, abs=8)

    assert "is not empty" in export(clip, out, patch_model, status=1)
    assert {file: file.read_bytes() for file in out.glob("*/*")} == files


def test_options_choose_the_class_the_count_and_the_embedder(tmp_path, clip, patch_model):
    embedder = write_tiny_embedder(tmp_path / "embedder")
    options = ["--classes", "blue", "--per-track", 1, "--group-by", embedder.folder]
    export(f"yard={clip}", tmp_path / "out", patch_model, *options)
    assert [(file.parent.name, file.name[:5]) for file in tmp_path.rglob("*.jpg")] == [("blue-01", "yard_")]


def test_a_mistaken_class_or_an_empty_result_is_explained(tmp_path, clip, patch_model):
    out = tmp_path / "out"
    assert "lorry" in export(clip, out, patch_model, "--classes", "lorry", status=1)
    assert "Nothing was tracked" in export(clip, out, patch_model, "--min-size", 0.9, status=1)
    assert not out.exists()
