# docker compose -f deploy/compose/compose.yaml up
# Cameras go in config/tracklane.yaml, and their passwords in cameras.env, as NAME=value lines.
name: tracklane

services:
  tracklane:
    build: {context: ../.., dockerfile: deploy/Dockerfile.cpu}
    image: tracklane:cpu
    command: [run, --config, /etc/tracklane/tracklane.yaml, --port, "9379", --host, 0.0.0.0]
    environment:
      TRACKLANE_REDIS: redis://results:6379
      TRACKLANE_QUEUE_REDIS: redis://queues:6379
    env_file: [{path: cameras.env, required: false, format: raw}]
    volumes: ["./config:/etc/tracklane:ro", "cache:/var/cache/tracklane"]
    ports: ["127.0.0.1:9379:9379"]
    depends_on:
      results: {condition: service_healthy}
      queues: {condition: service_healthy}
    init: true
    stop_grace_period: 40s
    restart: unless-stopped

  results:
    image: redis:7.2
    command: [redis-server, --port, "6379", --dir, /data, --appendonly, "yes", --save, ""]
    volumes: ["results:/data"]
    ports: ["127.0.0.1:7379:6379"]
    healthcheck: &redis-health {test: [CMD, redis-cli, -p, "6379", ping], interval: 2s, retries: 60}
    restart: unless-stopped

  # Pictures pass through this one, so it writes nothing to disk.
  queues:
    image: redis:7.2
    command: [redis-server, --port, "6379", --appendonly, "no", --save, ""]
    healthcheck: *redis-health
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.1
    environment:
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/tracklane/fleet.json
      # Lets a camera have quotes in its name.
      GF_FEATURE_TOGGLES_ENABLE: prometheusSpecialCharsInLabelValues
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    volumes: ["../grafana:/etc/grafana/provisioning:ro", "grafana:/var/lib/grafana"]
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes: {cache: {}, results: {}, prometheus: {}, grafana: {}}
