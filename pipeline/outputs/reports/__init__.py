"""`tracklane report`. The sums themselves are in `analytics`.

- `request` says what is to be reported, and `sources` opens the histories, folders and Redis that have it.
- `event_source` stands in for a history where there are only events.
- `text` lays a report out as CSV or a table, and `page` as a web page, with `charts` and `heat_map`.
"""
