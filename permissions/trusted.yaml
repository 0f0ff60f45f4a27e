description: No sandbox. It has your files, your environment and your rights.
hardened: false
workspace: host
git: full
network: open
passEnv: ["*"]
