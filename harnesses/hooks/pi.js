// A worker's tool calls, through its role's hooks. Anything but exit status 0 is a failure.
import { execFile } from "node:child_process";

const [PROGRAM, ...PREFIX] = AGENT_FLEET_COMMAND;

const run = (phases, event) =>
  new Promise((resolve) => {
    const child = execFile(PROGRAM, [...PREFIX, ...phases], (error, _, said) => resolve(error && (said || String(error))));
    child.stdin.on("error", () => {}).end(JSON.stringify(event));
  });

export default function (pi) {
  pi.on("tool_call", async ({ toolName, input }) => {
    const reason = await run(["before_tool"], { tool_name: toolName, tool_input: input });
    return reason ? { block: true, reason } : undefined;
  });
  pi.on("tool_result", async ({ toolName, input, content }) => {
    const event = { tool_name: toolName, tool_input: input, tool_response: content };
    const text = await run(["after_tool", "post_tool_use"], event);
    return text ? { content: [...content, { type: "text", text }] } : undefined;
  });
}
