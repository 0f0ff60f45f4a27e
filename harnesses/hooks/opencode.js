// Passes each tool call to the role's hooks. The driver appends this file to run.js, which defines `run`.
export const AgentFleetHooks = async () => ({
  "tool.execute.before": async ({ tool }, { args }) => {
    const reason = await run(["before_tool"], { tool_name: tool, tool_input: args });
    if (reason) throw new Error(reason);
  },
  "tool.execute.after": async ({ tool, args }, result) => {
    const event = { tool_name: tool, tool_input: args, tool_response: result.output ?? result.content };
    const text = await run(["after_tool", "post_tool_use"], event);
    if (text && result.content) result.content.push({ type: "text", text });
    else if (text) result.output += `\n${text}`;
  },
});
