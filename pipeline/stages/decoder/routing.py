"""Which model gets a camera's pictures, and which of them a second model audits."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import InputSpec
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.status import GuardState
from tracklane.pipeline.stages.decoder.catalogue import Catalogue
from tracklane.pipeline.transport.request_queues import ServedModel

AUDIT_SECONDS = 15.0, 7.0, 2.0
"""Until the next audit: usually, after one that left doubt, and after more."""


class Route(NamedTuple):
    own: ServedModel
    teacher: ServedModel | None
    """Where `own` is a student under guard."""
    classes: tuple[str, ...]
    """Empty for all."""


class Router:
    def __init__(self, catalogue: Callable[[], Catalogue], options: CameraOptions) -> None:
        self.options = options
        self.verdict: GuardState | None = None
        """The tracker's newest."""
        self.audited_pts = -math.inf
        self._catalogue = catalogue
        self._last: Route | None = None

    def route(self) -> Route | None:
        """None while the camera's model is being loaded. Its last one serves on for as long as it can."""
        catalogue, last = self._catalogue(), self._last
        last = last if last and all(map(catalogue.serves, filter(None, last[:2]))) else None
        try:
            self._last = self._wanted(catalogue) or last
        except UserError:
            if not last:
                raise
        return self._last

    def input(self) -> InputSpec:
        """The finest that the camera's frames are scaled to."""
        route = self._last
        models = filter(None, route[:2]) if route else [self._catalogue().default]
        return max((each.manifest.input for each in models), key=lambda spec: max(map(math.prod, spec.sizes)))

    def suspended(self, route: Route) -> bool:
        return bool(route.teacher and (verdict := self._verdict_on(route)) and verdict.suspended)

    def audit_is_due(self, route: Route, pts: float) -> bool:
        hurry = verdict.hurry if (verdict := self._verdict_on(route)) else 0
        wait = AUDIT_SECONDS[min(hurry, len(AUDIT_SECONDS) - 1)]
        return pts - self.audited_pts >= wait

    def verdict_can_wait(self, pts: float) -> bool:
        """The newest audit can change nothing for this frame, since one alone suspends no student."""
        return not (self.verdict and self.verdict.doubt) and pts - self.audited_pts < AUDIT_SECONDS[1]

    def _verdict_on(self, route: Route) -> GuardState | None:
        return self.verdict if self.verdict and self.verdict.digest == route.own.digest else None

    def _wanted(self, catalogue: Catalogue) -> Route | None:
        options = self.options
        if not (own := catalogue.find(options.model) if options.model else catalogue.default):
            return None
        classes = own.manifest.resolve_classes(options.classes or ())
        if not own.manifest.teacher or options.guard is False:
            return Route(own, None, classes)
        if not (teacher := catalogue.find(own.manifest.teacher.digest)):
            return None
        # The teacher knows more classes, which must not come and go with it.
        return Route(own, teacher, classes or tuple(filter(None, own.manifest.labels)))
