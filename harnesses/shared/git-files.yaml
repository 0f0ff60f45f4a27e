# Patterns for the files that harnesses keep directly in a repository's git folder. They do not count as unlanded work.
- opencode
