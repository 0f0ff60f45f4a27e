description: A small change, and its docs.
stages: [implementer, archiver]
