"""Looking after the installation: what is installed, whether it works, and updating it."""
