"""The changes that can be made to workers and their messages. Only this package writes their records."""
