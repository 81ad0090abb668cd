"""Stores each line crossing of a running pipeline exactly once: python billing.py [REDIS_URL]"""

import sqlite3
import sys

import tracklane

url = sys.argv[1] if len(sys.argv) > 1 else "redis://127.0.0.1:7379"

database = sqlite3.connect("billing.db")
database.execute(
    "CREATE TABLE IF NOT EXISTS crossings (camera, event_id, time, line, direction,"
    " UNIQUE (camera, event_id))"
)

# An event is acknowledged when the next is asked for. After a crash it may come again, and is then ignored.
for event in tracklane.Client(url).events(group="billing"):
    if event.type == "line_crossed":
        row = event.camera, event.event_id, event.time, event.name, event.direction
        with database:
            database.execute("INSERT OR IGNORE INTO crossings VALUES (?, ?, ?, ?, ?)", row)
        print(f"{event.camera}: {event.label} went {event.direction} at {event.name}", flush=True)
