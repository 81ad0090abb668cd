"""Commands about a Redis server itself: whether it answers, and who may use the private one."""

import redis

from tracklane.pipeline.transport import keys
from tracklane.pipeline.transport.connection import RedisClient

OWNER_USER = "tracklane"
"""The private Redis's user with full access, as which Tracklane itself logs in."""

# Cameras' passwords are among the internal keys, so a client without the owner's password gets only these.
_CONSUMER_KEYS = f"%R~{keys.CAMERA_NAMES} ~{keys.tracks('*')} ~{keys.events('*')}"
_CONSUMER_COMMANDS = (
    "+@read +@stream +@connection +@transaction -@dangerous -xadd -xsetid +del +unlink +info +keys +time"
)


def ping(client: RedisClient) -> None:
    """Raises one of `REDIS_ERRORS` unless the server answers."""
    client.ping()


def startup_acl(owner_password: str) -> str:
    """The text of the ACL file with which the private Redis starts.

    Redis 7.0 replays its log as the default user, and silently skips what that user may not do. So the
    default user starts with every right but cannot log in, until `finish_startup` restricts it.
    """
    return f"user default off ~* +@all\nuser {OWNER_USER} on >{owner_password} ~* +@all\n"


def finish_startup(socket: str, owner_password: str | None) -> bool:
    """Returns whether the server at a Unix socket has loaded its data, and if so enables its default user.

    That user has no password, and only a consumer's rights. For a server that was started without
    `startup_acl`, `owner_password` is None and no user is changed.
    """
    login = f"{OWNER_USER}:{owner_password}@" if owner_password else ""
    try:
        with redis.Redis.from_url(f"unix://{login}{socket}", retry=None, protocol=2) as client:
            client.dbsize()  # It is refused while the server loads.
            if owner_password:
                rules = f"reset on nopass {_CONSUMER_KEYS} {_CONSUMER_COMMANDS}"
                client.execute_command("ACL SETUSER", "default", *rules.split())
    except (redis.ConnectionError, redis.TimeoutError):
        return False
    return True
