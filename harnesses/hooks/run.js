// Runs a role's hooks on a worker's tool call. `run` gives their objection, or null if they exit with status 0.
import { execFile } from "node:child_process";

const [PROGRAM, ...PREFIX] = AGENT_FLEET_COMMAND;

const run = (phases, event) =>
  new Promise((resolve) => {
    const child = execFile(PROGRAM, [...PREFIX, ...phases], (error, _, said) => resolve(error && (said || String(error))));
    child.stdin.on("error", () => {}).end(JSON.stringify(event));
  });
