"""Expiring ownership. Every write of an owner checks its token, so one that lost the lease cannot write."""

from collections.abc import Sequence
from dataclasses import dataclass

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
"""Starts a script whose first key is a lease and whose first argument is its token. Renews the lease."""


class LeaseLost(Exception):
    pass


@dataclass(frozen=True)
class Lease:
    client: RedisClient
    key: str
    token: int

    @classmethod
    def acquire(cls, client: RedisClient, key: str, take_over: bool = False) -> "Lease | None":
        """None if it is held, unless we `take_over`, which fences the holder off."""
        token = client.eval(_ACQUIRE, 1, key, LEASE_MILLISECONDS, int(take_over))
        return cls(client, key, int(token)) if token else None

    def release(self) -> None:
        self.client.eval(FENCE + "redis.call('DEL', KEYS[1])", 1, self.key, self.token)


def renew_all(leases: Sequence[Lease]) -> list[bool]:
    """Leases of one server, in one round trip."""
    if not leases:
        return []
    pipeline = leases[0].client.pipeline(transaction=False)
    for lease in leases:
        pipeline.execute_command("EVAL", FENCE + "return 1", 1, lease.key, lease.token)
    return list(map(bool, pipeline.execute()))
