"""`tracklane train finetune`, on small transformers detectors with random weights."""

import dataclasses
from pathlib import Path

import pytest
import torch
import transformers
from msgspec.structs import replace

from tests.support.labelled import write, write_image, write_yolo
from tests.support.patches import picture
from tests.support.tiny_transformers import write_tiny_transformer
from tests.support.trainings import interrupted, skip_export_and_plots
from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.detector import fit_batch, scale
from tracklane.engines.errors import UserError
from tracklane.engines.importers import load_torch_module
from tracklane.engines.manifest import InputSpec, Manifest, Size, Thresholds
from tracklane.training.finetune.new_classes import borrow_classes, calibrate_classes
from tracklane.training.finetune.task import FinetuneTask
from tracklane.training.parts.ground_truth import GroundTruth
from tracklane.training.parts.network import Example
from tracklane.training.staging import seal
from tracklane.training.train.job import Job
from tracklane.training.train.run import run_task, train

SIZE = Size(96, 160)


def tiny_bundle(model_type):
    """Returns a bundle as the importer writes it, but without the graph, which is slow to export."""
    if model_type == "detr":
        torch.manual_seed(0)
        config = transformers.DetrConfig(
            backbone_config=transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4),
            **dict.fromkeys(("d_model", "encoder_ffn_dim", "decoder_ffn_dim"), 32),
            encoder_layers=1,
            decoder_layers=2,
            num_queries=5,
            num_labels=5,
        )
        model = transformers.DetrForObjectDetection(config)
    else:
        folder = write_tiny_transformer(Path("saved"), model_type)
        model = transformers.AutoModelForObjectDetection.from_pretrained(folder)
    model.config.pixel_mean, model.config.pixel_std = [100] * 3, [60] * 3
    model.save_pretrained("start/torch")
    manifest = Manifest(
        name="start",
        origin="test",
        importer="huggingface",
        labels=("cat", "", "dog", "Red", "cow"),
        input=InputSpec("stretch", (SIZE,), step=1 if model_type == "detr" else None),
        thresholds=Thresholds(0.1, 0.5, 0.6, 0.5),
    )
    return seal(Path("start"), manifest)


@pytest.fixture
def job():
    write_yolo("d/train/images", "d/train/labels", (0, 30))
    write("d/data.yaml", "train: ../train/images\nnames: [blue, red]")
    return Job("finetune", Path("d"), epochs=2, precision="fp32", changes={"checkpoint_seconds": 0})


def finetune(job, out):
    run_task(lambda: FinetuneTask(job), Path(out))
    return Bundle.open(Path(out))


@pytest.mark.parametrize("model_type", ["detr", "rt_detr", "rt_detr_v2", "d_fine"])
def test_a_known_class_is_kept_and_the_result_is_fine_tuned_again(model_type, job, monkeypatch):
    skip_export_and_plots(monkeypatch)
    start = tiny_bundle(model_type)
    first = finetune(job._replace(starting_model=start, epochs=1), "first")
    write_image("d/train/images/empty.png")
    again = job._replace(starting_model=first, epochs=1, precision="bf16", changes={"batch": 1})
    second = finetune(again, "second")
    assert second.manifest.labels == ("blue", "red") and second.manifest.input.sizes == (SIZE,)
    before, after = (load_torch_module(each).network.state_dict() for each in (start, second))
    head = "class_labels_classifier.weight" if model_type == "detr" else "model.decoder.class_embed.1.weight"
    assert 0 < (after[head][1] - before[head][3]).abs().max() < 1e-3
    assert all(after[name].equal(before[name]) for name in before if ".backbone." in name)


def test_an_interrupted_detr_ends_as_a_bundle_that_serves_what_it_learned(job, monkeypatch):
    skip_export_and_plots(monkeypatch)
    job = job._replace(starting_model=tiny_bundle("detr"), changes={"checkpoint_seconds": 0, "rate": 0.01})
    with interrupted(steps=1):
        finetune(job, "model")
    finish, networks = FinetuneTask.finish, []
    monkeypatch.setattr(FinetuneTask, "finish", lambda *given: networks.append(given[1]) or finish(*given))
    bundle = finetune(job, "model")
    pictures = fit_batch(bundle.manifest.input, [picture(0)], SIZE)
    with torch.no_grad():
        boxes, scores = networks[0].eval().detect(torch.tensor(pictures))
    served = open_runner(bundle, "torch").run(pictures)
    assert served[..., :4] == pytest.approx(boxes.numpy(), abs=0.01)
    assert served[..., 4] == pytest.approx(scores.amax(2).numpy(), abs=1e-4)


def test_the_loss_is_that_of_transformers_on_its_own_preprocessing(job):
    network, _ = FinetuneTask(job._replace(starting_model=tiny_bundle("detr"))).create_network({})
    pixels = scale(picture(0), SIZE)
    processor = transformers.DetrImageProcessor(
        image_mean=[100 / 255] * 3, image_std=[60 / 255] * 3, do_resize=False
    )
    box = {"bbox": [10, 20, 90, 30], "category_id": 1, "area": 2700}
    inputs = processor(pixels, annotations={"image_id": 0, "annotations": [box]}, return_tensors="pt")
    truth = GroundTruth(torch.tensor([[10.0, 20, 100, 50]]), torch.tensor([1]), torch.tensor(SIZE[::-1]))
    assert network(torch.tensor(pixels)[None], [truth])["total"].allclose(network.model(**inputs).loss)


def test_a_new_class_starts_from_those_that_its_objects_are_taken_for():
    class Earlier:
        def detect(self, _):
            boxes = torch.tensor([[[0.0, 0, 9, 9], [50, 50, 60, 60]]])
            return boxes, torch.tensor([[[0.0, 0.6, 0.2], [0.9, 0, 0]]])

    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 30], [50, 50, 60, 60]])
    example = Example(torch.zeros(64, 64, 3), GroundTruth(boxes, torch.arange(3), torch.tensor([64, 64])))
    known = torch.tensor([[0.0, 0, 0], [0, 0, 0], [0, 0, 1]])
    expected = torch.tensor([[0, 0.75, 0.25], [1 / 3] * 3, [0, 0, 1]])
    assert borrow_classes(Earlier(), [example], known).allclose(expected, atol=1e-4)


def test_a_new_class_starts_with_a_fair_score_and_a_known_one_is_left_alone(job):
    network, _ = FinetuneTask(job._replace(starting_model=tiny_bundle("detr"))).create_network({})
    bias, pixels = network.model.class_labels_classifier.bias.data, torch.tensor(scale(picture(0), SIZE))
    bias[:2] = -12
    with torch.no_grad():
        boxes, _ = network.detect(pixels[None])
        truth = GroundTruth(boxes[0, [0, 0]], torch.arange(2), torch.tensor(SIZE[::-1]))
        calibrate_classes(network, [Example(pixels, truth)], torch.tensor([True, False]))
        assert (
            network.detect(pixels[None])[1][..., 0].max() == pytest.approx(0.5, abs=0.01) and bias[1] == -12
        )


def test_mistakes_are_named(job):
    start = tiny_bundle("rt_detr")
    imported = dataclasses.replace(start, manifest=replace(start.manifest, importer="onnx_file"))
    for changes, cause in [
        ({}, "needs a model to start --from"),
        ({"starting_model": imported}, "cannot be trained further"),
        ({"starting_model": start, "backbone": "resnet18"}, "keeps the model's own backbone"),
        ({"starting_model": start, "paper": True}, "--paper is for the families"),
        ({"starting_model": start, "size": Size(100, 100)}, "multiples of 32"),
        ({"starting_model": start, "size": Size(32, 32)}, "from 64 to"),
    ]:
        with pytest.raises(UserError, match=cause):
            finetune(job._replace(**changes), "out")
    with pytest.raises(UserError, match="use `tracklane train finetune`, not ssd"):
        train(job._replace(family="ssd", starting_model=start), Path("out"))
    assert not Path("out").exists()
