"""How a command asks a running `tracklane run` for another model, and learns whether it was taken."""

import secrets

import msgspec
from msgspec import Struct

from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient

_KEEP_SECONDS = 3600


class ModelRequest(Struct, frozen=True):
    model: str
    """What the workers load."""
    given: str
    """What the user called it."""
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(4))


class ModelRequests:
    def __init__(self, client: RedisClient, run: str) -> None:
        self._client, self._run = client, run
        self._key = keys.model_request(run)

    def ask(self, request: ModelRequest) -> None:
        pipeline = self._client.pipeline(transaction=False)
        pipeline.rpush(self._key, msgspec.json.encode(request)).expire(self._key, _KEEP_SECONDS).execute()

    def take(self) -> ModelRequest | None:
        text = self._client.lpop(self._key)
        return msgspec.json.decode(text, type=ModelRequest) if text else None

    def answer(self, request: ModelRequest, refusal: str) -> None:
        self._client.set(keys.model_verdict(self._run, request.id), refusal, ex=_KEEP_SECONDS)

    def refusal(self, request: ModelRequest) -> str | None:
        """Empty if the model was taken, and None until that is known."""
        text = self._client.get(keys.model_verdict(self._run, request.id))
        return None if text is None else str(text.decode())
