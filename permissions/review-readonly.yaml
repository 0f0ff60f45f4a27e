description: Reads its workspace, and writes nothing but its own private home and temp folder.
extends: builder-restricted
workspace: read-only
