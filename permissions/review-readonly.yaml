description: Reads its workspace. It writes only its own home, temp, cache and artifact folders.
extends: builder-restricted
workspace: read-only
# For tools that fail if they can't write beside the sources.
environment:
  CARGO_TARGET_DIR: ~/.cache/cargo-target
  MYPY_CACHE_DIR: ~/.cache/mypy
  RUFF_CACHE_DIR: ~/.cache/ruff
