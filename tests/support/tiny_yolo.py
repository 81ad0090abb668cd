"""A small network with random weights, which can end in each of the layouts that Ultralytics exports."""

import onnx
import torch
from torch import nn

LABELS = ("cat", "no", "it's a 'dog', too")
STRIDES = (8, 16, 32)


class TinyYolo(nn.Module):
    """A three-level detector whose output has one of the layouts of `--layout`, or is "nms-free, tied"."""

    def __init__(self, layout):
        super().__init__()
        torch.manual_seed(0)
        self.layout, self.anchors = layout, 3 if layout == "yolov5" else 1
        self.columns = len(LABELS) + (5 if layout == "yolov5" else 4)
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, 16, side, side), nn.SiLU(), nn.Conv2d(16, 16, 1), nn.SiLU())
            for channels, side in ((3, 8), (16, 2), (16, 2))
        )
        self.heads = nn.ModuleList(nn.Conv2d(16, self.anchors * self.columns, 1) for _ in STRIDES)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        self.grids = {}

    def forward(self, x):
        levels = []
        for stage, head, stride in zip(self.stages, self.heads, STRIDES, strict=True):
            x = stage(x)
            batch, _, height, width = x.shape
            levels.append(
                (head(x) * 4 - 2).reshape(batch, self.anchors, self.columns, height, width).sigmoid()
            )
            # Remembered, so that the grids are constants in the exported graph.
            if (stride, height, width) not in self.grids:
                grid = torch.stack(
                    torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1
                )
                self.grids[stride, height, width] = grid.float() * stride
        grids = [self.grids[stride, *level.shape[3:]] for stride, level in zip(STRIDES, levels, strict=True)]
        if self.layout == "yolov5":
            rows = []
            for level, grid in zip(levels, grids, strict=True):
                centre, size, scores = level.permute(0, 1, 3, 4, 2).split([2, 2, self.columns - 4], -1)
                decoded = torch.cat([centre * 8 + grid, size * 30 + 20, scores], -1)
                rows.append(decoded.reshape(batch, 3 * grid.shape[0] * grid.shape[1], self.columns))
            return torch.cat(rows, 1)
        if (key := ("all", height, width)) not in self.grids:
            self.grids[key] = torch.cat([grid.reshape(-1, 2) for grid in grids]).T.contiguous()[None]
        flat = torch.cat([level.reshape(batch, self.columns, -1) for level in levels], 2)
        centre, size, scores = flat.split([2, 2, len(LABELS)], 1)
        centre, size = centre * 8 + self.grids[key], size * 30 + 20
        if self.layout == "yolov8":
            return torch.cat([centre, size, scores], 1)
        best, index = scores.flatten(1).topk(100)
        cells = scores.shape[2]
        boxes = torch.cat([centre - size / 2, centre + size / 2], 1).transpose(1, 2)
        if self.layout == "nms-free":
            best, index = scores.transpose(1, 2).flatten(1).topk(100)
            cell, label = index // len(LABELS), index % len(LABELS)
        else:  # The same layout, by arithmetic that holds only for the exported size.
            cell, label = index % cells, index // cells
        return torch.cat(
            [boxes.gather(1, cell[..., None].expand(-1, -1, 4)), best[..., None], label[..., None]], 2
        )

    @torch.no_grad()
    def candidates(self, pictures):
        """Returns what a bundle's graph should give for these pictures, from the network itself."""
        output = self(torch.tensor(pictures).permute(0, 3, 1, 2) / 255)
        if self.layout.startswith("nms-free"):
            return output.numpy()
        rows = output if self.layout == "yolov5" else output.transpose(1, 2)
        score, label = rows[..., -len(LABELS) :].max(-1, keepdim=True)
        score = score * rows[..., 4:5] if self.layout == "yolov5" else score
        centre, reach = rows[..., :2], rows[..., 2:4] / 2
        return torch.cat([centre - reach, centre + reach, score, label], -1).numpy()


def write_tiny_yolo(path, layout, batch=1, metadata=True):
    """Exports a network for one batch of 256x256 pictures, and returns the network."""
    network, example = TinyYolo(layout).eval(), torch.zeros(batch, 3, 256, 256)
    network(example)
    model = torch.onnx.export(network, (example,), opset_version=18, verbose=False).model_proto
    if metadata:
        onnx.helper.set_model_props(model, {"stride": "32", "names": str(dict(enumerate(LABELS)))})
    onnx.save(model, path)
    return network
