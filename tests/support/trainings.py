"""Control over a training in this process: its clock, its interruption, and its slowest by-products."""

import contextlib

import pytest

from tracklane.training import trained
from tracklane.training.train import plots
from tracklane.training.train.checkpoint import Checkpoint
from tracklane.training.train.loop import Trainer


@contextlib.contextmanager
def step_clock(seconds_per_step):
    """Yields a clock that only training steps advance, so that minutes mean the same steps on any machine."""
    now, step = 1.0, Trainer._step

    def timed_step(*arguments):
        nonlocal now
        now += seconds_per_step
        return step(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_step", timed_step)
        yield lambda: now


@contextlib.contextmanager
def interrupted(steps, before_stopping=lambda: None):
    """Stops the training within the block when it has saved a checkpoint of `steps` steps."""
    save = Checkpoint.save

    def save_and_stop(self, *arguments):
        save(self, *arguments)
        if self.state.steps == steps:
            before_stopping()
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", save_and_stop)
        yield


def skip_plots(monkeypatch):
    """Leaves out the plots, which take longer than a test's training."""
    for name in ("plot_losses", "plot_curves", "draw_samples"):
        monkeypatch.setattr(plots, name, lambda *_: None)


def skip_export_and_plots(monkeypatch):
    """Leaves out the ONNX export as well, so that only torch can run the model."""
    monkeypatch.setattr(trained, "write_graph", lambda *_: None)
    skip_plots(monkeypatch)
