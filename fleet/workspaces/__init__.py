"""Makes private workspaces, lands their work, and deletes them."""
