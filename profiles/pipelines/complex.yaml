description: A planned, tested and reviewed change.
stages:
  - planner
  - explorer
  - loop: 3
    stages: [implementer, tester]
  - role: reviewer
    prompt: >-
      Flag `security` if the change touches logins, secrets, permissions or untrusted input, and `critical` if its
      failure would lose data or be hard to undo.
  - parallel:
      - {role: security-reviewer, when: security}
      - {role: reviewer-critical, when: critical}
  - archiver
