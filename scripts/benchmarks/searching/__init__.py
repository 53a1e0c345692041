"""What the benchmarks of the index share."""
