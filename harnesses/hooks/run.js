// A worker's tool calls, through its role's hooks. Anything but exit status 0 is a failure.
import { execFile } from "node:child_process";

const [PROGRAM, ...PREFIX] = AGENT_FLEET_COMMAND;

const run = (phases, event) =>
  new Promise((resolve) => {
    const child = execFile(PROGRAM, [...PREFIX, ...phases], (error, _, said) => resolve(error && (said || String(error))));
    child.stdin.on("error", () => {}).end(JSON.stringify(event));
  });
