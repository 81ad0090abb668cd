rule_files: [alerts.yml]
scrape_configs:
  - job_name: tracklane
    scrape_interval: 5s
    static_configs:
      - targets: ["tracklane:9379"]
