"""Sets other hosts up, checks them and removes them, from the process of the user's command."""
