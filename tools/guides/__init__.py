"""Runs the console blocks of the manual's pages, and records what their commands print.

To add a guide:

1. Write the page. In a `console` block, put `$ ` before each command, and leave the output out. A command continues on
   the next line after a backslash. All of a page's commands run in order in one shell, in the sample repository.
2. Add a module to `scenes/` with a `SCENE`, which names the page and says what the scripted model replies.
3. Run `scripts/record-guides PAGE`. tests/test_docs.py finds the new scene by itself.

A command must exit with status 0, or with 1 if the page shows an error as its output. For any other case, follow it
with `$ echo $?` and the status. You write that status yourself, and a recording never changes it.

If a command names a generated id such as `task-3-0a1b2c`, write any hex digits. They are replaced with those of
the latest id with the same prefix that the page has printed.
"""
