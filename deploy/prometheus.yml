# Scrapes the service in tracklane.service.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: tracklane
    scrape_interval: 5s
    static_configs:
      - targets: ["127.0.0.1:9379"]
