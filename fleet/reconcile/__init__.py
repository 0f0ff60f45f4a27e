"""The pure rules that decide what happens to each worker next."""
