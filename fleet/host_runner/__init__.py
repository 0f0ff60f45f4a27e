"""Is the runner: the process on another host that does there what the daemon at home asks for."""
