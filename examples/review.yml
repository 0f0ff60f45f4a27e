# Has Claude Code review each pull request in a sandbox that reaches only its model, and fails if it finds a fault.
#
# Give the repository a secret ANTHROPIC_API_KEY, and a variable AGENT_FLEET_SOURCE with the URL of your copy of
# agent-fleet, such as git+https://github.com/YOUR-ORGANISATION/agent-fleet@COMMIT.
name: Review

on: pull_request

permissions:
  contents: read

jobs:
  review:
    # A pull request from a fork gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          # Otherwise the job's token would be in a file that the reviewer can read.
          persist-credentials: false

      - name: Install
        env:
          SOURCE: ${{ vars.AGENT_FLEET_SOURCE }}
        run: |
          # The sandbox needs user namespaces, which Ubuntu restricts. The runner is thrown away after the job.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          sudo loginctl enable-linger "$USER"
          pipx install "$SOURCE"
          npm install --global @anthropic-ai/claude-code

      - name: Review
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          BASE: ${{ github.event.pull_request.base.sha }}
        shell: bash
        run: |
          schema='{"type": "object", "required": ["faults"], "properties": {"faults": {"type": "array", "items": {"type": "string"}}}}'
          git diff "$BASE"...HEAD |
            agent_fleet run --stdin --ephemeral --harness claude --permission-profile review-offline \
              --timeout 600 --max-cost 2 --output-schema "$schema" \
              "Review this diff. List each fault that should stop it from being merged." >"$RUNNER_TEMP/review.json"
          jq -r '.faults[] | "- " + .' "$RUNNER_TEMP/review.json" >>"$GITHUB_STEP_SUMMARY"
          jq -e '.faults == []' "$RUNNER_TEMP/review.json"
