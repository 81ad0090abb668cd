"""Sends one camera's frames on: motion for each, and the picture of those that are to be detected."""

import time
from collections.abc import Callable

from av.video.reformatter import VideoReformatter

from engines.manifest import InputSpec
from pipeline.cameras import Camera, Position
from pipeline.decoder.video import Frame
from pipeline.motion import MotionField
from pipeline.transport import pictures
from pipeline.transport.inbox import Inbox
from pipeline.transport.leases import Lease
from pipeline.transport.messages import Ended, FrameNote, Frames, Offline, PackedMotion, Picture
from pipeline.transport.pictures import Posted, ServedModel


class Feed:
    def __init__(
        self, camera: Camera, lease: Lease, model: Callable[[], ServedModel], published: Position
    ) -> None:
        self._camera, self._lease, self.model = camera, lease, model
        self._classes = camera.options.classes or ()
        self._inbox = Inbox(lease.client, camera)
        self._scaler = VideoReformatter()
        self.position = max(published, self._inbox.position(), key=lambda position: position.frame)
        """The newest frame that the inbox has accepted."""
        self.unsent: list[FrameNote] = []
        self.unanswered: dict[int, Posted] = {}
        self.backlog = 0
        self.send()  # Opens the inbox to answers.

    def model_input(self) -> InputSpec:
        return self.model().manifest.input

    def add(self, frame: Frame, field: MotionField | None, unix_time: float, detect: bool) -> FrameNote:
        number = self.position.frame + 1 + len(self.unsent)
        ticket = (self._lease.token, number) if detect else None
        if ticket:
            # The picture goes first. Were we to die between the two, no frame would wait for it in vain.
            model = self.model()
            size, content = model.manifest.input.place(frame.size)
            classes = model.manifest.resolve_classes(self._classes)
            picture = Picture(self._camera.name, self._camera.added, ticket, content, classes, time.time())
            pixels = frame.scaled(self._scaler, content, "rgb24")
            self.unanswered[number] = pictures.post(self._lease.client, model, size, picture, pixels)
        motion = None if field is None else PackedMotion.pack(field)
        self.unsent.append(FrameNote(number, frame.pts, unix_time, frame.size, motion, ticket))
        return self.unsent[-1]

    def send(self) -> bool:
        """Passes on the frames added so far and learns what was answered. False if the inbox is full."""
        notes, self.unsent = self.unsent, []
        if not notes:
            return self._exchange(None, self.position)
        newest = Position(notes[-1].number, notes[-1].pts, notes[-1].time)
        return self._exchange(Frames(self.model().manifest.name, notes), newest)

    def notify(self, message: Offline | Ended) -> None:
        self.send()
        self._exchange(message, self.position)

    def withdraw_pictures(self) -> None:
        while self.unanswered:
            pictures.withdraw(self._lease.client, self.unanswered.popitem()[1])

    def _exchange(self, message: Frames | Offline | Ended | None, position: Position) -> bool:
        accepted, self.backlog, answered = self._inbox.send(self._lease, message, position)
        for frame in answered:
            self.unanswered.pop(frame, None)
        if accepted:
            self.position = position
        return accepted
