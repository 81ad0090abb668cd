"""A CUDA graph cannot hold a pass that talks to the host. The `meta` device shows that without a GPU."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from tracklane.engines.agreement import agreement
from tracklane.engines.detector import fit_batch
from tracklane.engines.importers import get_importer
from tracklane.engines.manifest import Size
from tracklane.engines.samples import sample_pictures


class HostTraffic(TorchFunctionMode):
    """Records values sent to the device. Reading one back fails by itself, as `meta` tensors have none."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        from_host = any(isinstance(each, torch.Tensor) and each.is_cpu and each.ndim for each in args)
        from_python = function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
        on_device = isinstance(result, torch.Tensor) and result.is_meta
        if function is torch.Tensor.__setitem__ or (on_device and (from_host or from_python)):
            self.found.append(function.__name__)
        return result


@pytest.mark.parametrize("model", ["detr", "yolox", "tiny_yolo"])
def test_the_second_pass_stays_on_the_device(request, monkeypatch, model):
    bundle = request.getfixturevalue(model)
    module = get_importer(bundle.manifest.importer).load_module(bundle).eval()
    module.to("meta", torch.float16, memory_format=torch.channels_last)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    pictures = torch.zeros(2, *bundle.manifest.input.sizes[0], 3, dtype=torch.uint8, device="meta")
    with torch.inference_mode():
        module(pictures)
        with HostTraffic() as traffic:
            assert module(pictures).shape[::2] == (2, 6)
            assert module.recordable and traffic.found == []
            torch.tensor([1], device="meta")
    assert traffic.found == ["tensor"]


@pytest.mark.parametrize("model", ["detr", "yolox", "tiny_yolo"])
def test_half_precision_keeps_the_boxes(request, model):
    bundle = request.getfixturevalue(model)
    module = get_importer(bundle.manifest.importer).load_module(bundle).eval()
    pictures = torch.tensor(fit_batch(bundle.manifest.input, sample_pictures()[1:2], Size(96, 160)))
    with torch.inference_mode():
        expected, found = (
            module(pictures),
            module.to(torch.float16, memory_format=torch.channels_last)(pictures),
        )
    assert found.dtype == torch.float32
    assert agreement(found.numpy(), expected.numpy(), bundle.manifest.thresholds.weak) > 0.95
