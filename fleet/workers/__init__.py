"""Changes workers and their messages. Every write of their records goes through `Records`."""
