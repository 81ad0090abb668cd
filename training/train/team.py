"""An alias of `distributed.distributed_context`."""

from tracklane.training.train.distributed import distributed_context as join_team

__all__ = ["join_team"]
