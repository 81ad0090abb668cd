"""DETR checkpoints of the transformers library."""

from pathlib import Path

import torch
from transformers import AutoConfig, AutoImageProcessor, DetrForObjectDetection
from transformers.utils.logging import disable_progress_bar

from engines.bundle import GRAPH_FILE, GRAPH_INPUT, GRAPH_OUTPUT, Bundle
from engines.errors import UserError
from engines.manifest import InputSpec, Manifest, Size, Thresholds

_TORCH_FOLDER = "torch"
_WIDE = (Size(320, 800), Size(384, 672), Size(480, 640))
_SIZES = (*_WIDE, Size(544, 544), *(Size(size.width, size.height) for size in _WIDE))
_THRESHOLDS = Thresholds(weak=0.5, confident=0.9, certain=0.95, overlap=0.45)


class Detr(torch.nn.Module):
    """DETR between a bundle's input and output, which stay in float32 whatever the network's precision."""

    def __init__(self, network: DetrForObjectDetection) -> None:
        super().__init__()
        self.network = network

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        _, height, width, _ = pictures.shape
        config = self.network.config
        channels = zip(pictures.float().unbind(-1), config.pixel_mean, config.pixel_std, strict=True)
        pixels = torch.stack([(plane - mean) / std for plane, mean, std in channels], dim=1)
        output = self.network(pixel_values=pixels.to(self.network.dtype))
        # The last class is "no object".
        scores, classes = output.logits.float().softmax(-1)[..., :-1].max(-1)
        x, y, w, h = output.pred_boxes.float().unbind(-1)
        corners = [(x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height]
        return torch.stack([*corners, scores, classes.float()], dim=-1)


def export(source: str, folder: Path) -> Manifest:
    try:
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    except OSError as error:
        raise UserError(
            "it is not a local file, and Hugging Face has no such model or is unreachable."
        ) from error
    if config.model_type != "detr":
        raise UserError(f"it is a {config.model_type!r} model. Of Hugging Face's models, DETR is supported.")
    network = DetrForObjectDetection.from_pretrained(source, use_safetensors=True)
    processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    network.config.pixel_mean = [255 * mean for mean in processor.image_mean]
    network.config.pixel_std = [255 * std for std in processor.image_std]
    network.save_pretrained(folder / _TORCH_FOLDER)

    free = torch.export.Dim.DYNAMIC
    torch.onnx.export(
        Detr(network).eval(),
        (torch.zeros(2, *_SIZES[0], 3, dtype=torch.uint8),),
        folder / GRAPH_FILE,
        input_names=[GRAPH_INPUT],
        output_names=[GRAPH_OUTPUT],
        dynamic_shapes=({0: free, 1: free, 2: free},),
        external_data=False,
    )
    labels = (config.id2label[index] for index in range(config.num_labels))
    return Manifest(
        name=Path(source).name,
        origin=source,
        importer="detr",
        labels=tuple("" if label == "N/A" else label for label in labels),
        input=InputSpec("stretch", _SIZES),
        thresholds=_THRESHOLDS,
    )


def load_module(bundle: Bundle) -> torch.nn.Module:
    bundle.verify(_TORCH_FOLDER)
    disable_progress_bar()
    return Detr(DetrForObjectDetection.from_pretrained(bundle.folder / _TORCH_FOLDER, use_safetensors=True))
