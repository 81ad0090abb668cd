"""`tracklane train embedder`: what it learns from, its loss, and its bundle."""

from contextlib import closing

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from tests.support.patches import FRAMES
from tests.support.trainings import skip_plots
from tracklane.cli import main
from tracklane.engines.backends import open_runner
from tracklane.engines.crop_model import CropModel, fit_crops
from tracklane.engines.detector import scale
from tracklane.engines.manifest import Size
from tracklane.engines.store import get_bundle
from tracklane.pipeline.crop_export.source import open_source
from tracklane.pipeline.supervisor.settings import CameraSettings
from tracklane.training.embedder.network import EmbedderDesign, contrastive_loss
from tracklane.training.embedder.ranking import query_and_gallery, ranks_of
from tracklane.training.embedder.task import MIN_TRACKS_TO_CHECK, EmbedderTask
from tracklane.training.embedder.tracks import Track, read_tracks
from tracklane.training.train.job import Job
from tracklane.training.train.run import run_task


def dressed_tracks(count):
    """Returns tracks of figures in two colours, whose light and background change from crop to crop."""
    random, tracks = np.random.default_rng(0), []
    for number in range(count):
        clothes = random.integers(30, 200, (2, 1, 3)).repeat(24, axis=0)
        crops = np.empty((6, 48, 24, 3))
        crops[:] = random.integers(0, 200, (6, 1, 1, 3))
        crops[:, :, 4:-4] = clothes * random.uniform(0.6, 1.25, (6, 1, 1, 1))
        tracks.append(Track(list(crops.astype(np.uint8)), 0, number, number + 5))
    return tracks


@torch.no_grad()
def loss_on(tracks, network):
    crops = np.stack([scale(crop, network.design.size) for track in tracks for crop in track.crops])
    truths = [(number, 0, 0, 0) for number, track in enumerate(tracks) for _ in track.crops]
    return float(network.train()(torch.from_numpy(crops), torch.tensor(truths))["contrast"])


def test_crops_come_from_all_along_each_track(clip, patch_model):
    camera = open_source(str(clip), CameraSettings(), patch_model)
    tracks = read_tracks([camera], patch_model, "auto", None)
    colours = [{int(crop.mean(axis=(0, 1)).argmax()) for crop in track.crops} for track in tracks]
    assert sorted(colours, key=min) == [{0}, {2}]
    for track in tracks:
        assert 16 <= len(track.crops) <= 32
        assert track.last - track.first > 0.9 * FRAMES
        assert max(max(crop.shape) for crop in track.crops) <= 96


def test_tracks_that_were_seen_together_must_differ_most():
    def loss(second_track, vectors=(0, 0, 0, 0)):
        truths = torch.tensor(2 * [(1, 0, 10, 20)] + 2 * [(2, *second_track)])
        return float(contrastive_loss(torch.eye(2)[list(vectors)], truths, EmbedderDesign(size=Size(64, 32))))

    together, later, elsewhere = (0, 20, 30), (0, 21, 30), (1, 10, 20)
    assert loss(together) == pytest.approx(np.log(1 + 2))
    assert loss(later) == loss(elsewhere) == pytest.approx(np.log(1 + 2 * 0.3))
    assert loss(together, vectors=(0, 0, 1, 1)) < 0.001


def test_queries_and_gallery_keep_to_their_thirds_and_a_tie_is_no_find():
    queries, gallery = query_and_gallery(range(90))
    assert (min(queries), max(queries), gallery) == (0, 29, [65, 75, 85])
    assert ranks_of(np.array([[[0.9, 0.1], [0.5, 0.5]], [[0.7, 0.2], [0.1, 0.2]]])).tolist() == [
        [0, 1],
        [1, 0],
    ]


def test_it_learns_to_find_new_objects_and_its_bundle_can_learn_on(tmp_path, monkeypatch):
    skip_plots(monkeypatch)
    tracks, out = dressed_tracks(MIN_TRACKS_TO_CHECK), tmp_path / "embedder"
    job = Job("embedder", tmp_path, from_scratch=True, epochs=2, precision="fp32", changes={"batch": 32})
    check = run_task(lambda: EmbedderTask(job, tracks), out)
    assert check.held_out == 10
    assert check.with_embedder.first >= check.by_colour.first

    bundle = get_bundle(str(out), task="embedder")
    with closing(open_runner(bundle)) as runner:
        rows = CropModel(bundle.manifest, runner).run(tracks[0].crops)
    network, _ = EmbedderTask(Job("embedder", tmp_path, starting_model=bundle), tracks).create_network({})
    with torch.no_grad():
        expected = network.eval()(torch.from_numpy(fit_crops(bundle.manifest, tracks[0].crops))).numpy()
    untrained, _ = EmbedderTask(job, tracks).create_network({})
    assert loss_on(tracks[::10], network) < 0.6 * loss_on(tracks[::10], untrained)
    assert rows.shape == (6, 128)
    assert (rows * expected).sum(axis=1).min() > 0.98


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (["clip"], [], "at least 4 tracks"),
        (["clip", "clip"], ["--size", "96x48"], "a multiple of 64"),
        (["rtsp://127.0.0.1:23554/live"], [], "learns from recordings"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(tmp_path, clip, patch_model, sources, options, message):
    given = [clip if each == "clip" else each for each in sources]
    arguments = [*given, "--out", tmp_path / "out", "--model", patch_model.folder, "--from-scratch", *options]
    result = CliRunner().invoke(main, ["train", "embedder", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 1
    assert message in result.output
    assert not (tmp_path / "out").exists()
