"""Classifiers from transformers and timm give the answers that those libraries give."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image

from tracklane.engines.agreement import agreement_measure
from tracklane.engines.backends import open_runner
from tracklane.engines.bundle import Bundle
from tracklane.engines.crop_model import CropModel, fit_crops
from tracklane.engines.errors import UserError
from tracklane.engines.importers import huggingface
from tracklane.engines.importers.hints import Hints
from tracklane.engines.importers.processor_probe import probe
from tracklane.engines.manifest import Size, crop_manifest
from tracklane.engines.samples import sample_crops

LABELS = ("van", "lorry", "bus")


def crops():
    """A tall, a wide and a small one."""
    first, second, third = sample_crops()[1:4]
    return [first[:, :100], second[:120], third[40:100, 60:130]]


def import_and_run(source, task):
    """Imports a folder in this process. Returns its manifest, and its rows for `crops` from torch."""
    Path("bundle").mkdir()
    manifest = huggingface.export(source, Path("bundle"), Hints(task=task))
    with closing(open_runner(Bundle.open(Path("bundle")), "torch")) as runner:
        return manifest, CropModel(manifest, runner).run(crops())


def write_vit(kind=transformers.ViTForImageClassification):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        **sizes, image_size=32, id2label=dict(enumerate(LABELS)), initializer_range=0.3
    )
    network, processor = kind(config).eval(), transformers.ViTImageProcessor(size=32)
    network.save_pretrained("vit")
    processor.save_pretrained("vit")
    return network, processor


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 96, "width": 64}}),
        ("ConvNext", {"size": {"shortest_edge": 112}, "crop_pct": 0.875, "resample": 3}),
        ("DeiT", {}),
        ("Bit", {"size": {"shortest_edge": 128}, "crop_size": {"height": 112, "width": 112}}),
        ("MobileViT", {"size": {"shortest_edge": 144}, "crop_size": {"height": 128, "width": 128}}),
    ],
)
def test_crops_are_prepared_as_by_the_image_processor(kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    found = probe(processor)
    manifest = crop_manifest("classifier", name=kind, origin="", size=found.size, framing=found.framing)
    theirs = processor([Image.fromarray(crop) for crop in crops()], return_tensors="pt")["pixel_values"]
    theirs = theirs.permute(0, 2, 3, 1).numpy()[..., :: -1 if found.is_bgr else 1]
    grey_levels = np.abs(theirs * found.std + found.mean - fit_crops(manifest, crops()))
    assert grey_levels.mean() < 0.1


@torch.no_grad()
def test_a_timm_classifier():
    torch.manual_seed(0)
    network = timm.create_model("test_efficientnet", num_classes=len(LABELS))
    network.pretrained_cfg |= {"input_size": (3, 64, 64), "crop_pct": 0.85}
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    pixels = torch.stack([transform(Image.fromarray(crop)) for crop in crops()])
    for _ in range(30):  # The batch norms learn the statistics, so that the answer depends on the crop.
        network(pixels)
    expected = network.eval()(pixels).softmax(1).numpy()
    timm.models._hub.save_for_hf(network, "timm", {"label_names": list(LABELS)}, safe_serialization=True)
    manifest, rows = import_and_run("timm", None)
    assert (manifest.task, manifest.labels) == ("classifier", LABELS)
    assert np.ptp(expected, axis=0).max() > 0.1 and rows == pytest.approx(expected, abs=0.005)


@torch.no_grad()
def test_a_transformers_classifier_as_an_embedder_gives_what_its_last_layer_is_fed():
    network, processor = write_vit()
    manifest, rows = import_and_run("vit", "embedder")
    pixels = processor(list(fit_crops(manifest, crops())), return_tensors="pt")
    expected = torch.nn.functional.normalize(network.vit(**pixels).last_hidden_state[:, 0]).numpy()
    assert (manifest.task, manifest.labels, manifest.framing) == ("embedder", (), None)
    assert agreement_measure("embedder", 0)(rows, expected) > 0.999


@pytest.mark.parametrize(
    ("kind", "hints", "cause"),
    [
        ("ViTForImageClassification", Hints(), "it is a classifier.*needs a detector"),
        ("ViTModel", Hints(task="classifier"), "it is an embedder.*needs a classifier"),
        ("ViTForMaskedImageModeling", Hints(task="classifier"), "not an image classifier"),
        ("ViTForImageClassification", Hints(task=None, size=Size(64, 64)), "does not take the size 64x64"),
        ("ViTForImageClassification", Hints(task=None, labels=("a", "b")), "3 classes, but 2 labels"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_with_the_cause(kind, hints, cause):
    write_vit(getattr(transformers, kind))
    with pytest.raises(UserError, match=cause):
        huggingface.export("vit", Path(), hints)


def test_a_head_that_would_be_random_is_refused():
    network, _ = write_vit(transformers.ViTModel)
    network.config.architectures = ["ViTForImageClassification"]
    network.config.save_pretrained("vit")
    with pytest.raises(UserError, match=r"weights are incomplete.*classifier"):
        huggingface.export("vit", Path(), Hints(task="classifier"))
