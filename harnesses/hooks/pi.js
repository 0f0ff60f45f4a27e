// Passes each tool call to the role's hooks. The driver appends this file to run.js, which defines `run`.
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
