# What a restricted worker needs to install packages.
#   files, variables  Where the user chooses a registry. The worker gets them without their credentials.
#   formats           The same, for files that need more than the removal of lines. Each pattern has its format.
#   folders           Folders of those files that a variable of the user's may move.
#   systemFiles       The same, for the whole machine. The worker reads these where they are.
#   hosts             The registry, unless a line of those matches `replacedBy`.
#   caches            Variables, and links in the worker's home, that lead into the project's cache.
#   grantable         Those links that lead to the user's own folder instead, if the user grants that.
#   cachesIfOpen, cachesIfClosed  More of those, for one kind of network.
npm:
  files: [.npmrc, .config/pnpm/rc, .config/pnpm/config.yaml, .yarnrc, .yarnrc.yml, .bunfig.toml]
  systemFiles: [/etc/npmrc, /usr/etc/npmrc, /usr/local/etc/npmrc]
  variables: [NPM_CONFIG_REGISTRY, npm_config_registry, pnpm_config_registry, YARN_NPM_REGISTRY_SERVER, YARN_REGISTRY]
  hosts: [registry.npmjs.org, registry.yarnpkg.com]
  replacedBy: ^(\w+_)?registry\b|^npmRegistryServer|_REGISTRY_SERVER
  caches:
    npm_config_cache: npm
    pnpm_config_store_dir: pnpm
    pnpm_config_cache_dir: pnpm-metadata
    # pnpm 10 and older read no variable of their own, and npm warns of those that it doesn't know.
    ~/.config/pnpm/rc: {store-dir: pnpm, cache-dir: pnpm-metadata}
    ~/.cache/yarn: yarn
    YARN_GLOBAL_FOLDER: yarn-berry
    BUN_INSTALL_CACHE_DIR: bun
    COREPACK_HOME: corepack
pip:
  files: [.config/pip/pip.conf, .pip/pip.conf, .config/pypoetry/config.toml]
  systemFiles: [/etc/pip.conf, /etc/xdg/pip/pip.conf]
  variables: [PIP_INDEX_URL, PIP_EXTRA_INDEX_URL, PIP_TRUSTED_HOST]
  hosts: [pypi.org, files.pythonhosted.org]
  replacedBy: ^(pip_)?index[-_]url
  caches: {PIP_CACHE_DIR: pip, POETRY_CACHE_DIR: poetry}
uv:
  files: [.config/uv/uv.toml]
  systemFiles: [/etc/uv/uv.toml]
  variables: [UV_DEFAULT_INDEX, UV_INDEX, UV_INDEX_URL, UV_EXTRA_INDEX_URL, UV_INSECURE_HOST, UV_NATIVE_TLS]
  hosts: [pypi.org, files.pythonhosted.org]
  replacedBy: ^(uv_)?(index[-_]url|default_index)|^default *= *true
  caches: {UV_CACHE_DIR: uv}
  # The cache is another mount, so it can't be hard-linked from. Without this, uv says so at every install.
  environment: {UV_LINK_MODE: copy}
cargo:
  files: [.cargo/config.toml, .cargo/config]
  folders: {.cargo: CARGO_HOME}
  hosts: [index.crates.io, static.crates.io]
  replacedBy: ^replace-with
  caches:
    ~/.cargo/registry: cargo/registry
    ~/.cargo/git: cargo/git
    # Its locks, which only work if they are shared too.
    ~/.cargo/.package-cache: cargo/package.lock
    ~/.cargo/.package-cache-mutate: cargo/mutate.lock
go:
  files: [.config/go/env]
  variables: [GOPROXY, GOSUMDB, GONOSUMDB, GOPRIVATE, GONOPROXY, GOINSECURE]
  hosts: [proxy.golang.org, sum.golang.org]
  replacedBy: ^GOPROXY
  caches: {GOMODCACHE: go/modules, GOCACHE: go/build}
maven:
  formats: {.m2/settings.xml: maven, .m2/toolchains.xml: maven}
  variables: [MVNW_REPOURL]
  hosts: [repo.maven.apache.org, repo1.maven.org]
  caches: {~/.m2/repository: maven, ~/.m2/wrapper: maven-wrapper}
  grantable: [~/.m2/repository, ~/.m2/wrapper]
gradle:
  formats:
    .gradle/gradle.properties: gradle-properties
    .gradle/init.gradle*: gradle-script
    .gradle/init.d/*.gradle*: gradle-script
  folders: {.gradle: GRADLE_USER_HOME}
  hosts: [plugins.gradle.org, plugins-artifacts.gradle.org, services.gradle.org]
  caches: {~/.gradle/wrapper: gradle/wrapper}
  grantable: [~/.gradle/wrapper, ~/.gradle/caches/modules-2]
  # Gradle asks over the loopback for a cache's lock to be released, and a closed network has a loopback of its own.
  cachesIfOpen: {~/.gradle/caches/modules-2: gradle/modules-2}
  # The link only has that folder made, since Gradle warns if it is missing.
  cachesIfClosed: {GRADLE_RO_DEP_CACHE: gradle, ~/.gradle/shared-modules: gradle/modules-2}
pre-commit:
  hosts: []
  caches: {PRE_COMMIT_HOME: pre-commit}
