"""What `--port` serves: metrics, health, the HTTP API and the web view."""
