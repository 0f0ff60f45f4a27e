# How the hook runner (fleet/shim/hook.py) puts each harness's tool calls into the one form that a role's hooks and
# rules expect, which is Claude Code's. The lists hold for every harness, since a plugin may add a tool of any name.

# The name that a hook sees, for each name that a harness uses.
toolNames:
  # Pi and OpenCode.
  bash: Bash
  edit: Edit
  grep: Grep
  read: Read
  write: Write
  # Pi.
  find: Glob
  ls: Glob
  # OpenCode.
  glob: Glob
  list: Glob
  multiedit: Edit
  patch: Edit
  skill: Skill
  task: Agent
  todowrite: TodoWrite
  webfetch: WebFetch
  websearch: WebSearch
  # Codex and OpenCode.
  apply_patch: Edit
  # Codex.
  view_image: Read

# The keys of a tool's input that hold the path it acts on, and those that hold a patch.
pathKeys: [file_path, filePath, path, notebook_path]
patchKeys: [patchText, command]

# Hooks that were written for Claude Code find the working folder in this variable.
folderVariables: [CLAUDE_PROJECT_DIR]
