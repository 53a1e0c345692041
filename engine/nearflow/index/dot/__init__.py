"""The screen of the dot-product family of metrics: 8-bit codes, in cells."""
