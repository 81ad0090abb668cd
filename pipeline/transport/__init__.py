"""Every Redis command. No other package imports `redis`, and only `keys` spells a key.

To read results, choose by how much you need:

- `reader` fetches entries from the cameras' streams, and keeps no position.
- `follower` keeps positions in memory, and `group_member` keeps them in a consumer group.
- `subscription` uses either of those two, and finds cameras as they come and go.
"""
