"""Programs for developers: the generators, the demo, the benchmark and the chaos run."""
