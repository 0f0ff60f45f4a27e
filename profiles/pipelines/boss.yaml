description: A team that works until it can prove its goal, for you to approve. Start it with `boss create`.
stages:
  - {name: scout, role: explorer, readOnly: true, stays: true}
  - &manager
    name: manager
    role: planner
    readOnly: true
    stays: true
    prompt: >-
      You manage a Worker, who alone can write. Reply with its first assignment. The Scout stays, and answers
      intercom_ask.
  - loop: 8
    optional: true
    stages:
      - name: worker
        role: implementer
        stays: true
        prompt: Do the Manager's latest assignment, and mend what the Adversary has found.
      - <<: *manager
        checks: true
        prompt: >-
          Read the Worker's changes. If the whole goal is reached, pass: that hands in the proof. If not, fail, and
          reply with its next assignment.
      - &proof {proof: true}
      - &adversary
        name: adversary
        role: reviewer-critical
        readOnly: true
        stays: true
        prompt: Try to show that this proof does not reach the goal. Pass only if you can't.
  - approval: true
    stages: [*proof, *adversary]
