"""Adds test machines to the home's fleet with the real `host add`."""

from concurrent.futures import ThreadPoolExecutor


def add_to_fleet(home, *hosts, labels=(), memory="8G"):
    """Add these machines under their own names, all at once, and return when each can take workers."""
    flags = ["--quick", "--execute", "--memory", memory, *(f"--label={label}" for label in labels)]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda host: home.ok("host", "add", host.name, host.name, *flags), hosts))
