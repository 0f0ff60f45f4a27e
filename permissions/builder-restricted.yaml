description: Writes only its workspace. Git metadata is read-only.
hardened: true
workspace: read-write
git: read-only
network: open

# The only variables that come from the caller, besides those that the harness's own file and
# shared/toolchains.yaml list.
passEnv:
  - ALL_PROXY
  - HTTPS_PROXY
  - HTTP_PROXY
  - NO_PROXY
  - all_proxy
  - https_proxy
  - http_proxy
  - no_proxy
  - CURL_CA_BUNDLE
  - NODE_EXTRA_CA_CERTS
  - REQUESTS_CA_BUNDLE
  - SSL_CERT_DIR
  - SSL_CERT_FILE
  - LANG
  - LANGUAGE
  - LC_*
  - LOGNAME
  - SHELL
  - TZ
  - USER
# Where one of these is passed, the sandbox shows the file or folder that it names.
pathEnv: ["*_CA_*", "*_CERT", "*_CERT_*", "*_CLIENT_KEY", "*_HOME", "*_ROOT", GOROOT, NVM_DIR, VIRTUAL_ENV]
environment:
  GIT_OPTIONAL_LOCKS: "0"
  GIT_TERMINAL_PROMPT: "0"

# The home is hidden, but for the toolchains in shared/toolchains.yaml, and what the programs on the caller's PATH need.
readablePaths: []

# Never shown, whatever link, PATH entry or --read leads there.
inaccessiblePaths:
  - ~/.Xauthority
  - ~/.aws
  - ~/.azure
  - ~/.bash_history
  - ~/.cargo/credentials
  - ~/.cargo/credentials.toml
  - ~/.cf
  - ~/.claude.json
  - ~/.cloudflared
  - ~/.config/.wrangler
  - ~/.config/1Password
  - ~/.config/Bitwarden
  - ~/.config/BraveSoftware
  - ~/.config/chromium
  - ~/.config/cloudflared
  - ~/.config/containers/auth.json
  - ~/.config/gcloud
  - ~/.config/gh
  - ~/.config/git/credentials
  - ~/.config/glab-cli
  - ~/.config/google-chrome
  - ~/.config/keepassxc
  - ~/.config/microsoft-edge
  - ~/.config/mozilla
  - ~/.config/tea
  - ~/.config/wrangler
  - ~/.docker
  - ~/.git-credentials
  - ~/.gnupg
  - ~/.kube
  - ~/.local/share/fish
  - ~/.local/share/keyrings
  - ~/.local/share/kwalletd
  - ~/.local/share/uv/credentials
  - ~/.mozilla
  - ~/.netrc
  - ~/.node_repl_history
  - ~/.npmrc
  - ~/.password-store
  - ~/.pgpass
  - ~/.pki
  - ~/.psql_history
  - ~/.pypirc
  - ~/.python_history
  - ~/.ssh
  - ~/.wrangler
  - ~/.yarnrc
  - ~/.yarnrc.yml
  - ~/.zsh_history
  - ~/snap/chromium
  - ~/snap/firefox
  - /run/buildkit
  - /run/containerd
  - /run/crio
  - /run/dbus
  - /run/docker
  - /run/docker.sock
  - /run/incus
  - /run/libvirt
  - /run/lxd
  - /run/podman
  - /run/polkit
  - /run/systemd/private
  - /run/tailscale
  - /run/udev
  - /tmp/.X11-unix
  - /var/lib/incus
  - /var/lib/lxd
  - /var/snap/lxd
