description: Writes only its workspace. Git metadata is read-only.
hardened: true
workspace: read-write

# The only variables that come from the caller, besides those that the harness's own file lists.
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
  - GOROOT
  - JAVA_HOME
  - NVM_DIR
  - PYENV_ROOT
  - PYENV_VERSION
  - RUSTUP_HOME
  - VIRTUAL_ENV
  - VOLTA_HOME
# Where one of these is passed, the sandbox shows the file or folder that it names.
pathEnv: ["*_CA_*", "*_CERT", "*_CERT_*", "*_CLIENT_KEY", "*_HOME", "*_ROOT", GOROOT, NVM_DIR, VIRTUAL_ENV]
environment:
  GIT_OPTIONAL_LOCKS: "0"
  GIT_TERMINAL_PROMPT: "0"

# The home is hidden, but for these and the folders on the caller's PATH. All are read-only.
readablePaths:
  - ~/.asdf
  - ~/.bun/bin
  - ~/.bun/install/global
  - ~/.cargo/bin
  - ~/.config/git/ignore
  - ~/.config/mise
  - ~/.local/bin
  - ~/.local/lib
  - ~/.local/share/fnm
  - ~/.local/share/mise
  - ~/.local/share/pipx/venvs
  - ~/.local/share/pnpm/global
  - ~/.local/share/uv/python
  - ~/.local/share/uv/tools
  - ~/.nvm
  - ~/.pyenv
  - ~/.rbenv
  - ~/.rustup
  - ~/.tool-versions
  - ~/.volta
  # /run is hidden too. Names must still resolve, and NixOS keeps its programs here.
  - /run/current-system
  - /run/nscd
  - /run/systemd/resolve
  - /etc/resolv.conf

# Never shown, whatever link or PATH entry leads there.
inaccessiblePaths:
  - ~/.Xauthority
  - ~/.aws
  - ~/.azure
  - ~/.cargo/credentials.toml
  - ~/.config/1Password
  - ~/.config/Bitwarden
  - ~/.config/cloudflared
  - ~/.config/gcloud
  - ~/.config/gh
  - ~/.config/glab-cli
  - ~/.config/keepassxc
  - ~/.config/tea
  - ~/.config/wrangler
  - ~/.docker
  - ~/.git-credentials
  - ~/.gnupg
  - ~/.kube
  - ~/.local/share/keyrings
  - ~/.netrc
  - ~/.npmrc
  - ~/.password-store
  - ~/.pypirc
  - ~/.ssh
  - ~/.yarnrc
  - ~/.yarnrc.yml
  - /var/lib/incus
  - /var/lib/lxd
  - /var/snap/lxd
