"""What the benchmarks share: figures, timing, data, peers and checks."""
