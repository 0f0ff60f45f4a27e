"""Says under which heading the help shows each command and each flag."""

from __future__ import annotations

# This is all that a plain `--help` lists. Each text fits on one line of the narrowest terminal.
EVERYDAY = {
    "Give work to agents": {
        "run": "Do one task, and print the reply.",
        "spawn": "Start a worker that stays for more messages.",
        "send": "Send a worker a message.",
        "ask": "Send a message, and wait for the reply.",
        "wait": "Wait until workers are done.",
        "interrupt": "End a worker's current turn.",
        "stop": "Stop workers.",
    },
    "See what they are doing": {
        "list": "List your workers.",
        "top": "Watch every worker in a live dashboard.",
        "web": "Supervise and review from a browser.",
        "status": "Show one worker in detail.",
        "logs": "Print a worker's transcript.",
        "inbox": "Read your unread replies and questions.",
    },
    "Review and keep their work": {
        "diff": "Show the changes in a worker's workspace.",
        "land": "Bring those changes into your repository.",
        "shell": "Open a shell in a worker's sandbox.",
    },
    "Run a team": {
        "task": "Keep a backlog, and have workers do it.",
        "pipeline": "Take one task through several roles.",
        "report": "See what landed, what needs you, and the cost.",
    },
    "Set up": {
        "doctor": "Check that this machine can run workers.",
        "init": "Propose a project's setup and checks.",
        "config": "Show or change the settings.",
        "setup": "Let your own coding agent manage workers.",
    },
}

# `--help --all` and the reference group every command by its first word.
COMMAND_GROUPS = {
    "Give work to agents": "run spawn fork send ask broadcast wait grant interrupt stop",
    "See what they are doing": "list top web status logs inbox history usage metrics events",
    "Review and keep their work": "diff checkout sync undo land shell open",
    "Run a team": "task report pipeline schedule boss memory",
    "Talk within a team": "intercom choices adopt",
    "Share files, links and notes": "file link scratch",
    "Choose roles, harnesses and permissions": "route role profiles permissions capabilities models variants",
    "Keep or delete workers": "renew hibernate forget prune cleanup",
    "Use inside a worker": "complete queue skill",
    "Connect your own coding agent": "setup mcp acp call",
    "Use several machines": "host",
    "Set up and maintain": "doctor init trust config completion versions update shutdown uninstall",
}

_WAITING = "Waiting"
_LANDING = "Workspace and landing"
_NEW_WORKER = {
    "Name and role": "id fresh role instructions tools scope",
    "Harness and model": "harness profile model effort tier subagents",
    "Where it works": "cwd host host_label worktree no_worktree base branch review",
    "Sandbox": "permission_profile read write socket env mcp network allow_host",
    "Budgets and failures": "max_cost max_tokens max_turns on_limit restart",
}
_LIMITS = "max_cost max_tokens max_minutes"
_HOSTS = {"Where it runs": "host host_label"}
_PIPELINE = {**_HOSTS, _LANDING: "worktree base target mode strategy draft follow check", "Budgets": _LIMITS}
_DRAIN_CHOICES = {"Who does it in a drain": "role pipeline stages harness", "Its own budget": _LIMITS}

# The headings of each command that has more than a few flags, with the names of the parameters under each.
FLAG_GROUPS = {
    "spawn": {"The task": "issue attach", **_NEW_WORKER},
    "route": _NEW_WORKER,
    "acp": _NEW_WORKER,
    "run": {"This run": "attach output_schema check timeout best_of judge ephemeral", **_NEW_WORKER},
    "web": {
        "Signing in": "no_open read_only allow_grants",
        "Where it listens": "port origin bind tls_cert tls_key",
        "As a unit": "install uninstall",
    },
    "grant": {
        "At once": "allow_host port",
        "With a restart": "read write socket env mcp network force",
        "A worker's request": "approve deny",
    },
    "land": {
        "What lands, and where": "mode target strategy branch summary",
        "Pull requests": "draft follow",
        "Checks": "check allow tree dry_run",
        _WAITING: "detach timeout",
    },
    "complete": {"The outcome": "summary no_change blocked", "Landing": "mode dry_run timeout"},
    "pipeline run": {
        "What to run": "stages harness flag dry_run",
        **_PIPELINE,
        _LANDING: f"{_PIPELINE[_LANDING]} branch",
        _WAITING: "detach timeout",
    },
    "schedule add": {"What to run": "role pipeline harness flag to", "A drain": "drain workers watch", **_PIPELINE},
    "boss create": {**_HOSTS, _LANDING: "base target mode strategy check", "Budgets": "rounds max_cost max_minutes"},
    "task create": {"The task": "body priority needs", **_DRAIN_CHOICES},
    "task update": {"The task": "title body priority needs note", "Its state": "reopen approve", **_DRAIN_CHOICES},
    "task drain": {
        "Who does the tasks": "workers role pipeline harness",
        **_HOSTS,
        _LANDING: "base target mode strategy draft follow check",
        "When to stop": f"{_LIMITS} watch",
        _WAITING: "detach timeout",
    },
    "task retry": {"What to retry": "failed note workers", "When to stop": _LIMITS, _WAITING: "detach timeout"},
}
