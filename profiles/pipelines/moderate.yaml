description: A change that needs a look around first, and a test afterwards.
stages:
  - explorer
  - loop: 2
    stages: [implementer, tester]
  - archiver
