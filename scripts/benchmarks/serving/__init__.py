"""The engine, the peers and the load of the lookup benchmarks."""
