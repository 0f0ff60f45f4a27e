"""Holds one folder for each protocol that a harness speaks, and the code that those drivers share.

In each folder, `protocol` runs in the shim, `setup` in the daemon, `login` in the daemon and the keeper, and
`manager_setup` in the CLI.

The setup code uses four terms throughout. To *carry* a setting is to give the worker a version of it that works in the
sandbox. To *show* a path is to let the worker read it. A setting that the worker does not get is *left behind*, and the
spawn says so. A *guard* is a user's deny rule, hook, plugin or extension that can refuse a tool call.
"""
