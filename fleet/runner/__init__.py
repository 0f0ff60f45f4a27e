"""Everything that reads or changes the host on which workers run."""
