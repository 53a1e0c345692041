"""Short dataflows to copy. Run one with `python -m bytewax.run flows.NAME`."""
