"""Has one folder for each protocol that a harness speaks.

In each, `protocol` runs in the shim, `setup` in the daemon, `login` in the daemon and the keeper, and `manager_setup`
in the CLI.
"""
