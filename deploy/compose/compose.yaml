# docker compose -f deploy/compose/compose.yaml up
# Cameras go in config/tracklane.yaml, and their passwords in cameras.env, as NAME=value lines.
name: tracklane

services:
  tracklane:
    build: {context: ../.., dockerfile: deploy/Dockerfile.cpu}
    image: tracklane:cpu
    # Its own Redis keeps the cameras' passwords from whoever reads the results.
    command:
      [run, --config, /etc/tracklane/tracklane.yaml, --port, "9379", --host, 0.0.0.0,
       --redis-port, "6379", --share-results]
    env_file: [{path: cameras.env, required: false, format: raw}]
    # `results` also holds the history and the evidence.
    volumes: ["./config:/etc/tracklane:ro", "cache:/var/cache/tracklane", "results:/var/lib/tracklane"]
    ports: ["127.0.0.1:9379:9379", "127.0.0.1:7379:6379"]
    networks: {default: {aliases: [results]}}
    depends_on:
      own-results: {condition: service_completed_successfully}
    init: true
    # The stages drain in turn, and the outputs may take a minute.
    stop_grace_period: 180s
    restart: unless-stopped

  # The volume may be new, or have been written by a Redis container with another user.
  own-results:
    image: busybox:1.37
    command: [chown, -R, "10001:10001", /data]
    volumes: ["results:/data"]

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
