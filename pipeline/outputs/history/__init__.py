"""The history: a lasting record of events, tracks, counts and coverage, in SQLite or PostgreSQL.

- `schema` has the tables, and `database` opens and migrates them.
- `writer` stores journal entries, `replacing` removes what footage that is run again makes obsolete, and
  `retention` bounds the whole.
- `appearances` keeps how tracks looked, and `blocks` packs that for searching.
- `reading` serves reports, with `sums` and `by_attribute`, and `browsing` lists events.
- `importing` takes in events that no journal had.
- `recorder` and `upkeep` are the outputs that do all that.
"""
