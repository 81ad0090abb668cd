"""Cuts a camera's crops and runs its second-stage models, on threads of this process."""

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from tracklane.engines.backends import open_runner
from tracklane.engines.detector import Pixels
from tracklane.engines.store import get_bundle
from tracklane.pipeline.domain.attributes import SecondStage
from tracklane.pipeline.domain.cameras import Camera
from tracklane.pipeline.domain.crops import CropNote, CropOrder, CropResult, Outcome
from tracklane.pipeline.domain.stage_messages import FrameMeta
from tracklane.pipeline.second_stage.answers import Answerer, ModelAnswerer, appearance_result
from tracklane.pipeline.second_stage.functions import FunctionAnswerer
from tracklane.pipeline.video.frames import Frame
from tracklane.pipeline.video.object_crops import HeldFrames

CropListener = Callable[[CropNote, Pixels], None]


class LocalSecondStage:
    """Fills a processor's crop orders, and hands each result to `deliver`. One thread calls its methods."""

    def __init__(
        self,
        camera: Camera,
        backend: str,
        device: int | None,
        deliver: Callable[[Future[CropResult] | CropResult], None],
        listener: CropListener | None = None,
    ) -> None:
        """`listener` is shown each crop that a search by colours gets."""
        self._live, self._deliver, self._listener = camera.live, deliver, listener
        self.frames = HeldFrames(camera.live)
        self._running: dict[object, Future[CropResult]] = {}
        self._answerers: dict[str, tuple[Answerer, ThreadPoolExecutor]] = {}
        with contextlib.ExitStack() as stack:
            for stage in camera.options.second_stages:
                pool = ThreadPoolExecutor(1, "tracklane second stage")
                self._answerers[stage.served_name] = _open(stage, backend, device, stack, pool), pool
            self.close = stack.pop_all().close

    def hold(self, meta: FrameMeta, frame: Frame) -> None:
        """Takes a frame before the processor does, and keeps it if it is to be detected."""
        if meta.request_id:
            self.frames.add(meta.number, frame, meta.time)
            meta.is_held = True

    def fill(self, orders: Iterable[CropOrder]) -> None:
        self._running = {crop: future for crop, future in self._running.items() if not future.done()}
        for order in orders:
            cut = self.frames.cut(order)
            for crop in order.ids:
                if not cut:
                    self._deliver(CropResult(crop, Outcome.SKIPPED))
                    continue
                note = cut.note(order, crop, self._live, keeps_picture=False)
                if not note.model:
                    if self._listener:
                        self._listener(note, cut.pixels)
                    self._deliver(appearance_result(note, cut.pixels))
                elif crop not in self._running:  # A recording's slow crop is ordered again.
                    answerer, pool = self._answerers[note.model]
                    self._running[crop] = pool.submit(_answer, answerer, note, cut.pixels)
                    self._running[crop].add_done_callback(self._deliver)


def _answer(answerer: Answerer, note: CropNote, crop: Pixels) -> CropResult:
    if note.is_stale(note.time):
        return CropResult(note.id, Outcome.SKIPPED)
    return answerer.answer([note], [crop])[0]


def _open(
    stage: SecondStage,
    backend: str,
    device: int | None,
    stack: contextlib.ExitStack,
    pool: ThreadPoolExecutor,
) -> Answerer:
    """Opens a model or a function, and leaves `stack` to close it and the `pool` that calls it."""
    if stage.kind == "function":
        stack.callback(pool.shutdown, cancel_futures=True)
        function = stack.enter_context(contextlib.closing(FunctionAnswerer(stage.source)))
        function.load()
        return function
    bundle = get_bundle(stage.source, task=stage.kind)
    runner = stack.enter_context(contextlib.closing(open_runner(bundle, backend, device)))
    stack.callback(pool.shutdown, cancel_futures=True)
    pool.submit(runner.prepare, bundle.manifest.input.sizes[0])  # Any error comes again with the first crop.
    return ModelAnswerer(bundle, runner)
