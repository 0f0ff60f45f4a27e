"""Plans what a worker may see and touch, and the proofs that its sandbox enforces that plan.

A sandbox hides the user's home. To *show* a path is to mount it in the sandbox, read-only. A *promise* is something
that the sandbox guarantees, and a *proof* is the test of that promise which the shim runs from inside.
"""
