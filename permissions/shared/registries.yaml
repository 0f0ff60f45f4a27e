# The requests to a private registry or git host to which the gateway adds the user's login. Every other request to that
# server is sent without the login, if the worker's network admits the server at all.
#
# `*` matches within one segment of a path, and `**` across segments.
#   reads      GET and HEAD of these paths below the registry's URL.
#   beside     The same below the parent of that URL, if the URL ends with one of `indexFolders`.
#   layouts    The same anywhere on the server. Each is a layout that only a package's file has, because a forge's token
#              also opens its source archives, its CI artifacts and its API.
#   queries    POST to these paths below the registry's URL. They change nothing there.
kinds:
  npm:
    # A token for npm may cover a whole host, so only the paths of packages are listed.
    reads:
      - "*"
      - "*/latest"
      - "*/*.*.*"
      - "@*/*"
      - "@*/*/*"
      - "@*%2f*"
      - "@*%2F*"
      - "@*%2f*/*"
      - "@*%2F*/*"
      - "%40*%2f*"
      - "%40*%2F*"
      - "**/@*%2f*"
      - "**/@*%2F*"
      - "download/@*/*/*/*"
      - "-/npm/v1/attestations/**"
      - "-/npm/v1/keys"
      - "-/package/**/dist-tags"
      - "-/ping"
      - "-/v1/search"
      - "*/-/*.tgz"
      - "*/-/*/*.tgz"
    layouts:
      - "@*/*/-/**.tgz"
      - "**/@*/*/-/**.tgz"
      - "@*%2f*/-/**.tgz"
      - "@*%2F*/-/**.tgz"
      - "**/%40*%2F*/-/**.tgz"
      - "**/api/v4/projects/*/packages/npm/*/-/*.tgz"
      - "api/v4/projects/*/packages/npm/*/-/*.tgz"
      - "**/_packaging/*/npm/registry/*/-/*.tgz"
    queries: [-/npm/v1/security/advisories/bulk, -/npm/v1/security/audits, -/npm/v1/security/audits/quick]
  python:
    reads: ["**"]
    beside: ["**.whl", "**.whl.metadata", "**.tar.gz", "**.tar.gz.metadata", "**.zip"]
    # Azure Artifacts and devpi link to files under another feed's name.
    layouts: ["**/_packaging/*/pypi/download/*/*/*", "_packaging/*/pypi/download/*/*/*", "**/+f/*/*/*"]
  cargo:
    reads: ["**"]
    beside: ["**.crate"]
    layouts: ["crates/*/*/download", "**/crates/*/*/download"]
  go:
    reads: ["**"]
  maven:
    reads: ["**"]
# A registry from `gateway.registries` may be of any kind, so it gets the paths of them all.

indexFolders: [simple, +simple, index]

# A request to a registry never gets the login if one of these regular expressions is found in its decoded path.
never:
  # These paths return a credential, or describe the account.
  - /api/npm/([^/]+/)?auth/?$
  - /api/npm/[^/]+/auth/[^/]+/?$
  - /api/security/
  - ^/access/api/
  - ^(/nexus)?/service/rest/
  - /-/(npm/v1/(tokens|user)|user/|v1/(login|done))
  - /api/v1/me(/|$)
  # These paths return the source of a git repository, on a forge that is also a registry.
  - /-/(archive|raw|jobs)/
  - /repository/(archive(\.|/?$)|files/)
  - /info/(refs|lfs)
