"""Workers, from spawn to the end of their units."""
