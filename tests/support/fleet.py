"""Workers of every stage, as separate commands on one Redis."""

import contextlib

from tests.support.commands import Background
from tests.support.servers import wait_for
from tracklane.pipeline.domain.cameras import Camera, CameraOptions
from tracklane.pipeline.domain.heartbeats import STAGES
from tracklane.pipeline.domain.shapes import Shapes, Zone
from tracklane.pipeline.transport import heartbeats
from tracklane.pipeline.transport.connection import Servers
from tracklane.pipeline.transport.registry import Registry
from tracklane.pipeline.transport.statuses import read_statuses

SHAPES = Shapes({"middle": ((0.5, 0), (0.5, 1))}, {"right": Zone([(0.6, 0), (1, 0), (1, 1), (0.6, 1)])})


class Fleet(contextlib.AbstractContextManager):
    """Starts `each` workers of every stage. Entering it waits until all of them accept work."""

    def __init__(self, model, results_url, queue_url=None, each=2, shards=1, outputs=()):
        """`outputs` are the options of that stage's workers. Without any, it has no workers."""
        self.servers = Servers.connect(results_url, queue_url)
        self.client = self.servers.results
        self.registry = Registry(self.client)
        self.redis = ["--redis", results_url]
        if queue_url:
            self.redis += ["--queue-redis", queue_url]
        self._options = {"inference": ["--model", model, "--shards", shards], "outputs": outputs}
        self.workers = {role: [] for role in STAGES if outputs or role != "outputs"}
        self._stack = contextlib.ExitStack()
        for role in [*self.workers] * each:
            self.start(role)

    def __enter__(self):
        with self._stack:
            wait_for(
                lambda: all(len(self.heartbeats(role)) == len(each) for role, each in self.workers.items()),
                120,
            )
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        for workers in self.workers.values():
            for worker in workers:
                worker.process.kill()
        self._stack.close()

    def start(self, role, *options):
        """Starts one more worker, and returns it without waiting."""
        arguments = "stage", role, *self.redis, *self._options.get(role, ()), *options
        self.workers[role].append(self._stack.enter_context(Background(*arguments)))
        return self.workers[role][-1]

    def add(self, name, source, live=True, **options):
        """Adds a camera with a line and a zone, both of which the red patch passes."""
        return self.registry.add(
            Camera(name=name, source=str(source), live=live, options=CameraOptions(**options), shapes=SHAPES)
        )

    def heartbeats(self, role):
        """The heartbeats of one stage's workers that accept work."""
        return [each for each in heartbeats.working(self.servers.queues, role) if each.accepting]

    def shares(self, role):
        """The live cameras of each worker."""
        return sorted(
            sorted(name for name, held in worker.live.items() if held.token)
            for worker in self.heartbeats(role)
        )

    def statuses(self):
        cameras = self.registry.cameras()
        return dict(zip(cameras, read_statuses(self.client, list(cameras.values())), strict=True))

    def wait_for_detections(self, count=2, seconds=60):
        """Waits until every live camera has been detected `count` more times."""
        before = {
            name: status.detector.frames_detected for name, status in self.statuses().items() if status.live
        }
        wait_for(
            lambda: all(
                status.detector.frames_detected >= before[name] + count
                for name, status in self.statuses().items()
                if name in before
            ),
            seconds,
        )
