apiVersion: 1
providers:
  - name: tracklane
    folder: Tracklane
    options: {path: /etc/grafana/provisioning/dashboards/tracklane}
