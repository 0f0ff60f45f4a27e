"""Changes workers and their messages. Only this package writes their records."""
