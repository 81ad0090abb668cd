"""A run's stage processes: keeping them alive, and replacing their model."""

import logging
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from tracklane.pipeline.cluster.ownership import Scope
from tracklane.pipeline.supervisor.children import Child
from tracklane.pipeline.supervisor.worker_plan import Member
from tracklane.pipeline.transport.heartbeats import Heartbeat
from tracklane.pipeline.transport.model_requests import ModelRequest, ModelRequests

log = logging.getLogger(__name__)


class Stages:
    def __init__(
        self, crew: Sequence[Member], urls: tuple[str, str | None], scope: Scope, first_tracker: Child
    ) -> None:
        self._crew, self._urls, self._scope = crew, urls, scope
        self._started_early = [first_tracker]
        self._working: list[Child] = []
        self._request: ModelRequest | None = None
        self._candidates: list[Child] = []
        """Inference workers with the requested model, which have yet to show that it works."""
        self._dismissed: list[Child] = []

    def start(self, model: str) -> None:
        for member in self._crew:
            self._working.append(self._start(member, model))

    def children(self, role: str | None = None) -> list[Child]:
        return [
            each
            for each in (*self._working, *self._candidates, *self._dismissed)
            if role in (None, each.name)
        ]

    def keep_alive(self, progressed: bool) -> None:
        for child in self._working:
            child.failures *= not progressed
            child.keep_alive()
        self._dismissed = [child for child in self._dismissed if child.running]

    def change_model(self, requests: ModelRequests, reports: Sequence[Heartbeat]) -> str | None:
        """Takes a request a step further. Returns the model's name once it has replaced the old one.

        The old workers serve until all the new ones do, so even a model that crashes them costs nothing.
        """
        if not (request := self._request):
            if request := requests.take():
                inference = (member for member in self._crew if member.role == "inference")
                self._request, self._candidates = (
                    request,
                    [self._start(each, request.model) for each in inference],
                )
            return None
        if failed := [child for child in self._candidates if not child.running]:
            requests.answer(request, refusal := failed[0].last_words())
            log.warning("The model stays as it was: %s", refusal)
            unwanted = self._candidates
        elif {child.pid for child in self._candidates} <= {report.pid for report in reports}:
            requests.answer(request, "")
            unwanted = [child for child in self._working if child.name == "inference"]
            self._working = [child for child in self._working if child not in unwanted] + self._candidates
        else:
            return None
        for child in unwanted:
            child.dismiss()
        self._request, self._candidates, self._dismissed = None, [], self._dismissed + unwanted
        return None if failed else request.given

    def _start(self, member: Member, model: str) -> Child:
        role, options = member
        if role == "tracker" and self._started_early:
            child = self._started_early.pop()
        else:
            child = Child.stage(role, [*options, f"--model={model}"] if role == "inference" else options)
        scope = replace(self._scope, workers=sum(each.role == role for each in self._crew))
        child.brief(msgspec.json.encode([*self._urls, scope]).decode())
        return child
