# What a restricted worker needs to run the programs on the user's PATH. All that is shown for them is read-only.

# A folder is an installation if it has one of a layout's `signs`. The first layout that matches applies.
#   alsoHas        It must have one of these as well.
#   parts          What is shown of it. Without this key, the whole folder is shown.
#   selfContained  Its programs need nothing outside it, so a spawn need not read them.
#   packagesIn     A program anywhere in a folder of this name belongs to the installation around that folder.
#   settings       Its files that may hold a credential. The worker gets them without that.
layouts:
  # Its var/ has the data of the services that it runs, and its etc/ has their passwords.
  homebrew:
    signs: [Cellar]
    packagesIn: Cellar
    selfContained: true
    parts: [bin, sbin, Cellar, Caskroom, Homebrew, Library, opt, lib, libexec, include, share, Frameworks,
            etc/ca-certificates, "etc/openssl*", etc/gnutls, etc/fonts, "etc/ld.so*", etc/php, etc/clang]
  virtualenv: {signs: [pyvenv.cfg], selfContained: true, settings: [pip.conf]}
  conda: {signs: [conda-meta], selfContained: true, settings: [.condarc, etc/npmrc, pip.conf]}
  node: {signs: [lib/node_modules, include/node], settings: [etc/npmrc]}
  go: {signs: [pkg/tool], selfContained: true}
  jdk: {signs: [lib/jrt-fs.jar, jre/lib/rt.jar], selfContained: true}
  maven: {signs: [bin/m2.conf], settings: [conf/settings.xml]}
  gradle: {signs: [lib/plugins], parts: [bin, lib]}
  rust: {signs: [lib/rustlib], parts: [bin, lib, libexec, share, etc]}
  gcc: {signs: [lib/gcc], parts: [bin, lib, lib64, libexec, include, share, "*-*-*", arm-none-eabi, avr]}
  composer: {signs: [composer/autoload_real.php]}
  flutter: {signs: [packages/flutter_tools]}
  # Many version managers, such as tfenv and phpenv, copy this layout from rbenv.
  versionManager:
    signs: [versions]
    alsoHas: [libexec, shims, version]
    parts: [bin, lib, libexec, share, shims, plugins, versions, version]

# These are shown of any other folder that has a program in its bin, sbin or libexec.
prefixParts: [lib, lib32, lib64, libexec, include, share]
# The home and ~/.local are prefixes too, but their other folders hold the user's own files and each application's data.
personalPrefixParts: [lib, lib64, libexec]
# These are shown beside a program that is in a folder of any other name.
besideProgram: [lib, lib64, libexec, share, resources, _internal, node_modules, "*.so", "*.so.*"]
# These are shown of the checkout of a JavaScript program, as `npm link` installs it. The rest of it may be private.
nodePackageParts: [package.json, node_modules, bin, lib, dist, build, out, src, "*.js", "*.mjs", "*.cjs"]

# The user's toolchains. Whatever does not exist is skipped.
#   roots         Variables that name a folder, each with its default. The folder is shown, and the variable is set.
#   shown         Further paths to show. In these and the next three keys, $NAME stands for a root or an XDG folder.
#   links         Patterns for links inside a shown folder, whose targets are shown too.
#   settings      Patterns for shown files that may hold a credential. The worker gets them without that.
#   credentials   Patterns for paths that are hidden, unless the user grants one or the folder that it is in.
#   daemons       Folders with the socket of a daemon that downloads for its clients. A closed network hides them.
#   variables     Patterns for the variables that are passed on.
#   paths         Variables that are passed on, and hold a list of paths. The paths are shown.
#   libraryPaths  The same, for variables that may name a checkout. Only the code in such a folder is shown.
#   versionFiles  Files that choose a version for the folders below them. Those above the project are shown.
#   envFiles      The keys by which its TOML settings name files of variables. The user is told of those that are hidden.
#   trust         Where the program records the projects that the user trusts, and the variable that names more.
toolchains:
  asdf:
    roots: {ASDF_DATA_DIR: ~/.asdf}
    shown: [~/.asdfrc, ~/.tool-versions]
    links: ["$ASDF_DATA_DIR/installs/*/*", "$ASDF_DATA_DIR/plugins/*"]
    variables: ["ASDF_*_VERSION", ASDF_TOOL_VERSIONS_FILENAME, ASDF_DEFAULT_TOOL_VERSIONS_FILENAME]
    paths: [ASDF_DIR, ASDF_CONFIG_FILE]
    versionFiles: [.tool-versions]
  browsers:
    shown: [~/.cache/ms-playwright, ~/.cache/puppeteer]
    paths: [PLAYWRIGHT_BROWSERS_PATH]
  bun:
    shown: [~/.bun/bin, ~/.bun/install/global]
  c:
    variables: [CC, CXX]
    libraryPaths: [LD_LIBRARY_PATH]
    paths: [LIBRARY_PATH, CPATH, C_INCLUDE_PATH, CPLUS_INCLUDE_PATH, PKG_CONFIG_PATH, CUDA_HOME]
  go:
    roots: {GOENV_ROOT: ~/.goenv}
    variables: [GOFLAGS, GOTOOLCHAIN, GOEXPERIMENT, CGO_ENABLED, GOENV_VERSION]
    paths: [GOROOT]
    versionFiles: [.go-version]
  homebrew:
    variables: [HOMEBREW_PREFIX, HOMEBREW_CELLAR, HOMEBREW_REPOSITORY]
  java:
    shown: [~/.jdks, ~/.gradle/jdks, ~/.jenv]
    links: ["~/.jenv/versions/*"]
    credentials: [~/.m2/settings.xml, ~/.m2/settings-security.xml, ~/.gradle/gradle.properties]
    variables: [JENV_VERSION]
    paths: [JAVA_HOME, GRAALVM_HOME, MAVEN_HOME, M2_HOME, GRADLE_HOME]
    versionFiles: [.java-version]
  mise:
    roots: {MISE_DATA_DIR: $XDG_DATA_HOME/mise, MISE_CONFIG_DIR: $XDG_CONFIG_HOME/mise}
    links: ["$MISE_DATA_DIR/installs/*/*", "$MISE_DATA_DIR/plugins/*", "$MISE_CONFIG_DIR/*.toml", "$MISE_CONFIG_DIR/conf.d/*.toml"]
    settings: ["$MISE_CONFIG_DIR/*.toml", "$MISE_CONFIG_DIR/conf.d/*.toml"]
    credentials: [$MISE_CONFIG_DIR/age.txt, $MISE_CONFIG_DIR/github_tokens.toml, $XDG_CONFIG_HOME/sops/age]
    variables: [MISE_ENV, MISE_EXPERIMENTAL, "MISE_*_VERSION"]
    paths: [MISE_GLOBAL_CONFIG_FILE]
    versionFiles: [mise.toml, .mise.toml, mise.local.toml, .mise.local.toml]
    envFiles: [env._.file, env._.source, env_file, dotenv, settings.env_file]
    trust:
      state: {MISE_STATE_DIR: $XDG_STATE_HOME/mise}
      links: $MISE_STATE_DIR/trusted-configs/*
      key: settings.trusted_config_paths
      variable: MISE_TRUSTED_CONFIG_PATHS
  nix:
    # /run is hidden too, and NixOS keeps its programs there.
    shown: [/run/current-system, /run/opengl-driver, ~/.nix-profile, ~/.guix-profile]
    daemons: [/nix/var/nix/daemon-socket, /var/guix/daemon-socket]
    variables: [NIX_LD, NIX_CC, NIX_BINTOOLS, "NIX_*_WRAPPER_TARGET_*", "NIX_CFLAGS_*", NIX_LDFLAGS, NIX_STORE, NIX_PROFILES]
    paths: [NIX_LD_LIBRARY_PATH, NIX_SSL_CERT_FILE, LOCALE_ARCHIVE, LOCALE_ARCHIVE_2_27, TZDIR, TERMINFO_DIRS]
  node:
    roots: {NVM_DIR: ~/.nvm, FNM_DIR: $XDG_DATA_HOME/fnm, NODENV_ROOT: ~/.nodenv}
    shown: [$XDG_DATA_HOME/pnpm/.tools, $XDG_DATA_HOME/pnpm/global]
    variables: [NODENV_VERSION]
    paths: [NODE_PATH]
    versionFiles: [.nvmrc, .node-version]
  perl:
    paths: [PERL5LIB]
  python:
    roots: {PYENV_ROOT: ~/.pyenv}
    shown: [~/.local/bin, ~/.local/lib, $XDG_DATA_HOME/pipx/venvs, $XDG_DATA_HOME/uv/python, $XDG_DATA_HOME/uv/tools]
    links: ["$PYENV_ROOT/versions/*"]
    credentials: [$XDG_CONFIG_HOME/pypoetry/auth.toml]
    variables: [PYENV_VERSION]
    paths: [VIRTUAL_ENV]
    libraryPaths: [PYTHONPATH]
    versionFiles: [.python-version]
  ruby:
    roots: {RBENV_ROOT: ~/.rbenv}
    shown: [~/.gem/ruby, $XDG_DATA_HOME/gem/ruby]
    credentials: [~/.gem/credentials]
    variables: [RBENV_VERSION]
    paths: [GEM_HOME, GEM_PATH]
    versionFiles: [.ruby-version]
  rust:
    roots: {RUSTUP_HOME: ~/.rustup}
    shown: [~/.cargo/bin]
    links: ["$RUSTUP_HOME/toolchains/*"]
    variables: [RUSTUP_TOOLCHAIN, RUSTFLAGS]
    versionFiles: [rust-toolchain, rust-toolchain.toml]
  sdkman:
    roots: {SDKMAN_DIR: ~/.sdkman}
    links: ["$SDKMAN_DIR/candidates/*/*"]
    settings: ["$SDKMAN_DIR/candidates/maven/*/conf/settings.xml"]
  terraform:
    variables: [TFENV_TERRAFORM_VERSION]
    versionFiles: [.terraform-version, .terragrunt-version]
  volta:
    roots: {VOLTA_HOME: ~/.volta}

# These Pythons are not virtual environments, but may have the user's checkout installed as editable.
sharedSitePackages: ["~/.local/lib/python*/site-packages", "$PYENV_ROOT/versions/*/lib/python*/site-packages"]

# A package manager writes to the root of its workspace, even when it runs in a member's folder.
#   member  The file that a member has.
#   root    The files that mark a root, each with a pattern that its text must match.
monorepos:
  pnpm: {member: package.json, root: {pnpm-workspace.yaml: "^packages *:"}}
  npm, Yarn or Bun: {member: package.json, root: {package.json: '"workspaces"\s*:'}}
  Cargo: {member: Cargo.toml, root: {Cargo.toml: '^\s*\[workspace[].]'}}
  uv: {member: pyproject.toml, root: {pyproject.toml: '^\s*\[tool\.uv\.workspace\]'}}
  Go: {member: go.mod, root: {go.work: ""}}
  Gradle: {member: "build.gradle*", root: {settings.gradle: include, settings.gradle.kts: include}}
  Maven: {member: pom.xml, root: {pom.xml: <modules>}}
