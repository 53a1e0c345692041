"""The HTTP API, the metrics and the dashboard. The web libraries load only under `--http`."""
