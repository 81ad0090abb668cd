"""Leases: ownership that expires unless it is renewed.

Every write by an owner checks the lease's fencing token, so a worker that lost its lease cannot write.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tracklane.pipeline.transport.batching import checked, execute_all
from tracklane.pipeline.transport.connection import RedisClient

LEASE_MILLISECONDS = 5000

# The token is the time, so even an emptied Redis does not hand one out twice.
_ACQUIRE = """
local now = redis.call('TIME')
local token = now[1] .. string.format('%06d', now[2])
if ARGV[2] == '0' and redis.call('EXISTS', KEYS[1]) == 1 then
    -- Redis stores when a key expires, so a clock that is set back would lengthen the lease by as much.
    redis.call('PEXPIRE', KEYS[1], ARGV[1], 'LT')
    return false
end
redis.call('SET', KEYS[1], token, 'PX', ARGV[1])
return token
"""

FENCE = f"""
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return false end
redis.call('PEXPIRE', KEYS[1], {LEASE_MILLISECONDS})
"""
"""The start of a Lua script that may run only under a lease. It renews the lease, or else returns false.

The script's first key must be the lease, and its first argument the token.
"""


class LeaseLost(Exception):
    """A write was refused, because its lease has expired or belongs to another worker."""


@dataclass(frozen=True)
class Lease:
    """One worker's expiring lock on a key. `token` is its fencing token, which rises with each holder."""

    client: RedisClient
    key: str
    token: int

    @classmethod
    def acquire(cls, client: RedisClient, key: str, take_over: bool = False) -> "Lease | None":
        """Takes the lease, or returns None if it is held. With `take_over`, the holder is fenced off."""
        token = client.eval(_ACQUIRE, 1, key, LEASE_MILLISECONDS, int(take_over))
        return cls(client, key, int(token)) if token else None

    def release(self) -> None:
        """Gives the lease up, unless another worker already has it."""
        self.client.eval(FENCE + "redis.call('DEL', KEYS[1])", 1, self.key, self.token)


def renew_all(leases: Sequence[Lease]) -> list[bool]:
    """Renews leases of one server in one round trip. Returns for each whether it was still held."""
    if not leases:
        return []
    renewals = [("EVAL", FENCE + "return 1", 1, lease.key, lease.token) for lease in leases]
    return list(map(bool, checked(execute_all(leases[0].client, renewals))))
