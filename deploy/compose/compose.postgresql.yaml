# docker compose -f deploy/compose/compose.yaml -f deploy/compose/compose.postgresql.yaml up
# Keeps the history in PostgreSQL, where Grafana can read it. The two passwords go in .env, beside this file.
services:
  tracklane:
    environment:
      HISTORY_PASSWORD: &owner ${HISTORY_PASSWORD:?Set it in deploy/compose/.env}
      TRACKLANE_HISTORY: postgresql://tracklane:$${HISTORY_PASSWORD}@history:5432/tracklane
    # This also stops Tracklane first, so that it can store its last results.
    depends_on: [history]

  history:
    image: postgres:18
    environment:
      POSTGRES_USER: tracklane
      POSTGRES_PASSWORD: *owner
      HISTORY_READER_PASSWORD: &reader ${HISTORY_READER_PASSWORD:?Set it in deploy/compose/.env}
    volumes: ["./history-reader.sql:/docker-entrypoint-initdb.d/history-reader.sql:ro", "history:/var/lib/postgresql"]
    restart: unless-stopped

  grafana:
    environment:
      HISTORY_HOST: history:5432
      HISTORY_DATABASE: tracklane
      HISTORY_READER: grafana
      HISTORY_READER_PASSWORD: *reader
      HISTORY_SSLMODE: disable

volumes: {history: {}}
