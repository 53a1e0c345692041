"""The benchmarks. Every module here is one; each of its `bench_*` functions is a part that yields `Figure`s."""
