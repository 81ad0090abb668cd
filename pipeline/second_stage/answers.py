"""Turns what a second-stage model makes of some crops into their results."""

from collections.abc import Sequence
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from tracklane.engines.appearance import appearance_vector, space_of
from tracklane.engines.bundle import Bundle
from tracklane.engines.crop_model import CropModel
from tracklane.engines.detector import Pixels, scale
from tracklane.engines.manifest import Size
from tracklane.engines.runner import Runner
from tracklane.pipeline.domain.attributes import SecondStage
from tracklane.pipeline.domain.crops import CropNote, CropResult, Outcome
from tracklane.pipeline.domain.journal import Appearance

_TOP_VALUES = 5
_PICTURE_SIDE = 128
_PICTURE_QUALITY = 80


class Answerer(Protocol):
    """Answers about crops. Several threads may call it at once."""

    def answer(self, notes: Sequence[CropNote], crops: Sequence[Pixels]) -> list[CropResult]:
        """Returns a result for each RGB crop."""


class ModelAnswerer:
    """Answers with a classifier or an embedder."""

    def __init__(self, bundle: Bundle, runner: Runner) -> None:
        self._model, self._digest = CropModel(bundle.manifest, runner), bundle.digest

    def answer(self, notes: Sequence[CropNote], crops: Sequence[Pixels]) -> list[CropResult]:
        return list(map(self._result, notes, crops, self._model.run(crops)))

    def _result(self, note: CropNote, crop: Pixels, row: NDArray[np.float32]) -> CropResult:
        manifest = self._model.manifest
        if not np.isfinite(row).all():
            return CropResult(note.id, Outcome.FAILED)
        if manifest.task == "embedder":
            return appearance_result(note, crop, row, self._digest)
        scores: dict[str, float] = {}
        for index in np.argsort(-row, kind="stable")[:_TOP_VALUES].tolist():
            if label := manifest.labels[index]:  # Two indices may share a label.
                scores[label] = scores.get(label, 0.0) + round(float(row[index]), 3)
        return CropResult(note.id, quality=note.quality, scores=scores)


def appearance_result(
    note: CropNote, crop: Pixels, embedding: NDArray[np.float32] | None = None, digest: str | None = None
) -> CropResult:
    """Returns the result of a crop for `search`, with or without the row and the digest of an embedder."""
    appearance = Appearance(
        id=note.id.track,
        label=note.label,
        frame=note.id.frame,
        time=round(note.time, 3),
        quality=note.quality,
        space=space_of(digest),
        model=SecondStage.named(note.model).source,
        vector=appearance_vector(crop, embedding).astype("<f2").tobytes(),
        picture=_small_jpeg(crop) if note.keeps_picture else b"",
    )
    return CropResult(note.id, appearance=appearance)


def _small_jpeg(crop: Pixels) -> bytes:
    factor = min(1.0, _PICTURE_SIDE / max(crop.shape))
    small = scale(crop, Size(*(max(1, round(side * factor)) for side in crop.shape[:2])))
    return cv2.imencode(".jpg", small[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _PICTURE_QUALITY])[1].tobytes()
