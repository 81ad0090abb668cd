"""Finds the served models that a camera's inference requests go to."""

from collections.abc import Callable

from tracklane.engines.errors import UserError
from tracklane.engines.manifest import InputSpec, Manifest
from tracklane.pipeline.domain.cameras import CameraOptions
from tracklane.pipeline.domain.tuning import check_blur
from tracklane.pipeline.drift.guard import is_guarded, largest_input, reported_classes
from tracklane.pipeline.stages.decoder.catalogue import Catalogue
from tracklane.pipeline.stages.decoder.requests import Route
from tracklane.pipeline.transport.request_queues import ServedModel


class Router:
    """Keeps one camera's route in step with its options and with what the inference workers serve."""

    def __init__(self, catalogue: Callable[[], Catalogue], options: CameraOptions) -> None:
        self.options = options
        self._catalogue = catalogue
        self._route: Route[ServedModel] | None = None

    def route(self) -> Route[ServedModel] | None:
        """Returns the current route, or None while the camera's model is being loaded.

        The previous route stays in use, for as long as it is served, until a new model is ready. Without one,
        a model that cannot be loaded raises `UserError`.
        """
        catalogue, previous = self._catalogue(), self._route
        if previous and not all(map(catalogue.serves, previous.models)):
            previous = None
        try:
            self._route = self._wanted(catalogue) or previous
        except UserError:
            if not previous:
                raise
        return self._route

    def largest_input(self) -> InputSpec:
        """Returns the largest model input that the camera's frames are scaled to."""
        models = self._route.models if self._route else [self._catalogue().default]
        return largest_input(model.manifest for model in models)

    def crop_input(self) -> InputSpec | None:
        """Returns `Route.crop_input` of the latest route, or None if there has been none."""
        return self._route.crop_input if self._route else None

    def manifest(self) -> Manifest | None:
        """Returns the manifest of the latest route's model, or None if there has been no route."""
        return self._route.model.manifest if self._route else None

    def _wanted(self, catalogue: Catalogue) -> Route[ServedModel] | None:
        model = catalogue.find(self.options.model) if self.options.model else catalogue.default
        if not model:
            return None
        manifest = model.manifest
        classes = reported_classes(manifest, self.options)
        if not (manifest.teacher and is_guarded(manifest, self.options)):
            check_blur(manifest, self.options)
            return Route(model, None, classes)
        teacher = catalogue.find(manifest.teacher.digest)
        if not teacher:
            return None
        check_blur(manifest, self.options)
        check_blur(teacher.manifest, self.options)
        return Route(model, teacher, classes)
