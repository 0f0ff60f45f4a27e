"""The loop that runs the reconcile rules and carries out their actions."""
