// Made by `agent_fleet setup pi`. Every decision is the command's: this only carries its input and output.
import { execFile, execFileSync } from "node:child_process";

const [PROGRAM, ...PREFIX] = AGENT_FLEET_COMMAND;

function fleet(args, { input, cwd, signal } = {}) {
  return new Promise((resolve) => {
    const options = { cwd, signal, maxBuffer: 2 ** 27 };
    const child = execFile(PROGRAM, [...PREFIX, ...args], options, (error, stdout, stderr) =>
      resolve({ failed: Boolean(error), stdout, text: (stdout + stderr).trim() || String(error ?? "") }),
    );
    if (input !== undefined) child.stdin.on("error", () => {}).end(input);
  });
}

export default function (pi) {
  let watching;

  async function watch(signal) {
    for (let after = 0; !signal.aborted; ) {
      const { failed, stdout } = await fleet(["news", "--json", `--after=${after}`], { signal });
      if (failed) break;
      const news = JSON.parse(stdout);
      after = news.after;
      const notice = { customType: "agent-fleet", content: news.text, display: true };
      pi.sendMessage(notice, { triggerTurn: true, deliverAs: "followUp" });
    }
    if (watching?.signal === signal) watching = undefined;
  }

  // Not at the session's start, or every Pi would keep the daemon running.
  const keepWatching = () => watching ?? watch((watching = new AbortController()).signal);

  for (const [name, label] of [["agent_fleet", "Agent fleet"], ["boss", "Boss"]]) {
    const call = ["call", "--brief", `--tool=${name}`];
    const tool = JSON.parse(execFileSync(PROGRAM, [...PREFIX, ...call, "--schema"]));
    pi.registerTool({
      name,
      label,
      description: tool.description,
      parameters: tool.inputSchema,
      async execute(_id, given, signal, _onUpdate, ctx) {
        const { failed, stdout, text } = await fleet(call, { signal, cwd: ctx.cwd, input: JSON.stringify(given) });
        keepWatching();
        if (failed) throw new Error(stdout || text);
        return { content: [{ type: "text", text: stdout }], details: {} };
      },
    });
  }
  pi.on("session_shutdown", () => {
    watching?.abort();
    watching = undefined;
    return fleet(["session-ended", "--json"]).then(() => {});
  });

  const show = (ctx, { failed, text }) => ctx.ui.notify(text, failed ? "error" : "info");
  const command = (name, description, argsOf) =>
    pi.registerCommand(name, {
      description,
      handler: async (line, ctx) => show(ctx, await fleet(argsOf(line.split(/\s+/).filter(Boolean)), { cwd: ctx.cwd })),
    });
  const views = { history: ["history"], all: ["list", "--all"], "--finished": ["list", "--finished"] };
  command("agents", "List your workers: /agents [history | all | --finished]", ([view]) => views[view] ?? ["list"]);
  command("agents-config", "Show or change the config: /agents-config [set KEY VALUE]", (args) => ["config", ...args]);
  command("agents-models", "List models: /agents-models [HARNESS]", (args) => ["models", ...args.map((a) => `--harness=${a}`)]);
  command("agents-cleanup", "Preview a cleanup: /agents-cleanup [--execute]", (args) => ["cleanup", ...args]);

  pi.registerCommand("agents-new", {
    description: "Start a worker: /agents-new [TASK]",
    async handler(line, ctx) {
      const roles = await fleet(["complete-word", "--", "spawn", "--role", ""]);
      const role = await ctx.ui.select("Role", ["auto", ...roles.stdout.split("\n").filter(Boolean)]);
      const task = role && (line.trim() || (await ctx.ui.editor("Task", "")));
      if (!task) return;
      show(ctx, await fleet(["spawn", `--role=${role}`, "--task-file=-"], { input: task, cwd: ctx.cwd }));
      keepWatching();
    },
  });

  pi.registerCommand("boss", {
    description: "A Boss run: /boss [status | plan | doctor | setup | create GOAL | proof RUN | approve RUN NOTE | reject RUN NOTE | cancel RUN]",
    async handler(line, ctx) {
      const [action = "status", ...words] = line.split(/\s+/).filter(Boolean);
      const decision = [words[0] ?? "", `--note=${words.slice(1).join(" ")}`];
      const rest = { create: ["--", line.trim().slice(action.length).trim()], approve: decision, reject: decision };
      show(ctx, await fleet(["boss", action, ...(rest[action] ?? words)], { cwd: ctx.cwd }));
      keepWatching();
    },
  });
}
