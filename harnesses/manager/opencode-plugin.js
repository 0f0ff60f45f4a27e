// Made by `agent_fleet setup opencode`. It tells the session that last used our tools when a worker has news.
import { execFile } from "node:child_process";

const [PROGRAM, ...PREFIX] = AGENT_FLEET_COMMAND;

export const AgentFleet = async ({ client }) => {
  let session;
  let watcher;
  let after = 0;

  function watch() {
    watcher = execFile(PROGRAM, [...PREFIX, "news", "--json", `--after=${after}`], (error, stdout) => {
      watcher = undefined;
      if (error) return;
      const news = JSON.parse(stdout);
      after = news.after;
      client.session.promptAsync({ path: { id: session }, body: { parts: [{ type: "text", text: news.text }] } });
      watch();
    });
  }

  return {
    "tool.execute.after": async ({ tool, sessionID }) => {
      if (!tool.includes("agent_fleet")) return;
      session = sessionID;
      if (!watcher) watch();
    },
  };
};
