"""Run these with scripts/benchmark. docs/benchmarks.md has the method and the figures."""
