# The requests to a private registry or git host to which the gateway adds the user's login. Every other request to that
# server is sent without the login, if the worker's network admits the server at all.
#
# `*` matches within one segment of a path, and `**` across segments.
#   reads      GET and HEAD of these paths below the registry's URL.
#   downloads  GET and HEAD of these paths anywhere on the same server, since an index may link to another folder.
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
    downloads: ["**/-/**.tgz"]
    queries: [-/npm/v1/security/advisories/bulk, -/npm/v1/security/audits, -/npm/v1/security/audits/quick]
  python:
    reads: ["**"]
    downloads: ["**.whl", "**.whl.metadata", "**.tar.gz", "**.tar.gz.metadata"]
  cargo:
    reads: ["**"]
    downloads: ["crates/*/*/download", "**/crates/*/*/download", "**.crate"]
  go:
    reads: ["**"]
  maven:
    reads: ["**"]
  # This is a registry from `gateway.registries`, which may be of any kind.
  listed:
    reads: ["**"]
    downloads:
      - "**/-/**.tgz"
      - "**.whl"
      - "**.whl.metadata"
      - "**.tar.gz"
      - "crates/*/*/download"
      - "**/crates/*/*/download"
      - "**.crate"
    queries: [-/npm/v1/security/advisories/bulk, -/npm/v1/security/audits, -/npm/v1/security/audits/quick]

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
# These apply only outside the registry's URL, because a package below that URL may have such a name.
neverElsewhere:
  - ^(/api/v1/repos)?/[^/]+/[^/]+/(archive|raw|media)/
