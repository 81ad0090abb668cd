"""Small RT-DETR, RT-DETRv2 and D-FINE models with random weights, saved as transformers saves them."""

import numpy as np
import torch
import transformers

from tracklane.engines.detector import scale
from tracklane.engines.manifest import Size
from tracklane.engines.samples import sample_pictures

_WIDTHS = [8, 16, 32, 64]


def _adopt_statistics(norm, inputs):
    """Sets a batch norm's running statistics to those of its input, as training would."""
    norm.running_var[:], norm.running_mean[:] = torch.var_mean(inputs[0], (0, 2, 3))


def write_tiny_transformer(folder, model_type):
    """Saves a model of this transformers `model_type` in `folder`, and returns the folder."""
    torch.manual_seed(0)
    if model_type == "d_fine":
        backbone = transformers.HGNetV2Config(
            stem_channels=[3, 8, 8],
            stage_in_channels=[8, *_WIDTHS[:3]],
            stage_mid_channels=[8] * 4,
            stage_out_channels=_WIDTHS,
            hidden_sizes=_WIDTHS,
            stage_num_blocks=[1] * 4,
            stage_numb_of_layers=[1] * 4,
            out_indices=[2, 3, 4],
        )
    else:
        backbone = transformers.RTDetrResNetConfig(
            embedding_size=8, hidden_sizes=_WIDTHS, depths=[1] * 4, layer_type="basic", out_indices=[2, 3, 4]
        )
    config = transformers.AutoConfig.for_model(
        model_type,
        backbone_config=backbone,
        **dict.fromkeys(("d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"), 32),
        encoder_in_channels=_WIDTHS[1:],
        decoder_in_channels=[32] * 3,
        decoder_layers=2,
        num_queries=30,
        id2label={number: f"class {number}" for number in range(5)},
    )
    network = transformers.AutoModelForObjectDetection.from_config(config)
    # As initialised, the network hardly depends on its input, and all its scores tie.
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=layer.weight[0].numel() ** -0.5)
        if type(layer).__name__.endswith("BatchNorm2d"):
            layer.register_forward_pre_hook(_adopt_statistics)
    pictures = np.stack([scale(picture, Size(192, 256)) for picture in sample_pictures()])
    with torch.no_grad():
        network.eval()(torch.tensor(pictures).permute(0, 3, 1, 2) / 255)
    network.save_pretrained(folder)
    transformers.RTDetrImageProcessor().save_pretrained(folder)
    return folder
