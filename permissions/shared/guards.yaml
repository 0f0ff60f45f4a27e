# What a restricted worker may run. The first rule that matches decides, and what matches none is refused.
#   allow, refuse  A regular expression over the first words that are not flags or their values.
#   with           It matches only if one of these flags is given. FLAG=VALUE names a value too, and * is a wildcard.
#   without        It matches only if none of these is given.
#   valued         The flags that take a value.
#   aliases        Other spellings of flags.
#   commands       For a program that takes abbreviations: all of its commands, each with its other names.
#   quick          First words that only read, whatever follows but --output, and so run without a look at the rules.
# --help always passes. So does a bare command, with flags such as --version.
git:
  instead: leave your changes in the working tree, and your manager will commit them
  valued: [-C, -c, --git-dir, --work-tree, --namespace, --config-env, --output, --file, --format, --sort, --type, --default]
  quick: [status, rev-parse, ls-files, ls-tree, cat-file, check-ignore, for-each-ref, merge-base, show-ref, grep, blame,
    log, diff, show, rev-list, worktree list, remote get-url, config --includes -z --show-scope --list, config --get,
    config --null --get, config --null --get-regexp]
  rules:
    - refuse: push|send-pack|send-email|imap-send|http-push|lfs push|svn dcommit|p4 submit
      instead: say in your reply what should be pushed
    - &no-secrets
      refuse: credential fill
      instead: ask your manager, since that would print a secret
    # Where git metadata is writable, and in a repository of the worker's own under its temp folder or home.
    - {allow: .*, whereGitIsWritable: true}
    - {refuse: .*, with: [--output], instead: redirect the output to a file with >}
    - allow: help|version|var|status|log|show|diff(-tree|-files|-index)?|range-diff|whatchanged|shortlog|blame|annotate
    - allow: grep|describe|name-rev|rev-(parse|list)|merge-base|cherry|ls-(files|tree|remote)|cat-file|for-each-ref
    - allow: show-(ref|branch)|check-(ignore|attr|mailmap|ref-format)|count-objects|verify-(commit|tag|pack)|archive
    - allow: patch-id|stripspace|(stash|worktree|notes|sparse-checkout) (list|show)|submodule( status| summary|$)
    - allow: remote( (show|get-url)|$)|reflog( show| list|$)|lfs (ls-files|status|env|version)
    - {allow: hash-object, without: [-w]}
    - {allow: fsck, without: [--lost-found]}
    - {allow: apply, with: [--check, --stat, --numstat], without: [--apply]}
    - {allow: format-patch, with: [--stdout]}
    - {allow: symbolic-ref \S+$, without: [-d, --delete]}
    - refuse: branch|tag
      with: [-d, -D, -m, -M, -u, --delete, --move, --copy, --set-upstream-to, --unset-upstream, --edit-description]
    - allow: (branch|tag)$
    - {allow: branch|tag, with: [-l, --list, --contains, --no-contains, --merged, --no-merged, --points-at]}
    - refuse: config
      with: [-e, --edit, --add, --unset, --unset-all, --replace-all, --rename-section, --remove-section]
    - {allow: config, with: [-l, --list, --get, --get-all, --get-regexp, --get-urlmatch, --get-color]}
    - allow: config (get|list|\S+\.\S+$)

gh:
  instead: &hosting say in your reply what should be changed there
  valued: [-R, --repo, -X, --method, -f, --raw-field, -F, --field, --input, -H, --header, -q, --jq, --hostname]
  aliases: {-X: --method}
  rules:
    - {refuse: .*, with: [--web], instead: leave --web out}
    - &no-graphql {refuse: 'api /?(\S+/)?graphql', instead: use the REST API with GET}
    - &api-get {allow: api, with: [--method=GET, --method=HEAD]}
    - &api-plain {allow: api, without: [--method, -f, --raw-field, -F, --field, --input, --form, -d, --data]}
    - &no-token {<<: *no-secrets, refuse: auth, with: [-t, --show-token]}
    - {<<: *no-secrets, refuse: auth (token|git-credential)}
    - allow: auth status|help|version|status|search|completion|pr (diff|checks)|run (watch|download)|release download|repo clone
    - allow: (pr|issue|repo|run|workflow|release|label|gist|cache|ruleset|project|org|extension) (list|ls|view|status)

glab:
  instead: *hosting
  valued: [-R, --repo, -X, --method, -f, --raw-field, -F, --field, --input, -H, --header, --hostname]
  aliases: {-X: --method}
  rules:
    - {refuse: .*, with: [--web], instead: leave --web out}
    - *no-graphql
    - *no-token
    - {<<: *no-secrets, refuse: .*, with: [--with-variables]}
    - {<<: *no-secrets, refuse: '(variable|var) (get|list|ls|export)|auth git-credential'}
    - <<: *no-secrets
      refuse: api (\S+ )*(\S*/)?((projects|groups)/[^/ ]+(/pipelines/\w+)?|admin/ci)/variables\b\S*
    - <<: *no-secrets
      refuse: api (\S+ )*(\S*/)?projects/[^/ ]+/(secure_files/|triggers\b|pipeline_schedules/\d|terraform/state)\S*
    - *api-get
    - *api-plain
    - allow: auth status|help|version|completion|mr (diff|approvers|issues)|repo (search|contributors|clone)
    - allow: (mr|issue|incident|repo|project|release|label|milestone|schedule|snippet) (list|ls|view|show)
    - allow: (ci|pipe|pipeline) (list|ls|get|status|trace|lint|config compile)

tea:
  instead: *hosting
  valued: [-r, --repo, -R, --remote, -l, --login, -o, --output, --state, -X, --method, -f, --field, -F, -d, --data, -H]
  aliases: {-X: --method}
  rules:
    - <<: *no-secrets
      refuse: api (\S+ )*(\S*/)?(runners/registration-token|(repos/[^/ ]+/[^/ ]+|orgs/[^/ ]+|user|admin)/hooks)\b\S*
    - *api-get
    - *api-plain
    - allow: help|whoami|logins? (list|ls)|repos? (search|s)|(pulls?|pr) review-comments
    - allow: (issues?|i|pulls?|pr|labels?|milestones?|ms|releases?|r|repos?|branch(es)?|b|orgs?|times?)( list| ls| \d+$|$)
    - allow: actions (runs?|workflows?)( list| ls| view| logs|$)

npm:
  instead: say in your reply what should be published or changed
  valued: [-w, --workspace, -C, --prefix, -L, --location, -c, --call, -m, --message, --registry, --loglevel, --cache,
    --userconfig, --globalconfig, --omit, --include, --only, --also, --access, --otp, --tag, --scope, --before, --depth,
    --audit-level, --auth-type, --cafile, --proxy, --https-proxy, --noproxy, --cpu, --os, --libc, --package, --preid,
    --install-strategy, --lockfile-version, --logs-dir, --maxsockets, --node-options, --pack-destination, --save-prefix,
    --script-shell, --fetch-retries, --fetch-timeout]
  aliases: {-g: --global, -L: --location, --locat: --location, --locati: --location, --locatio: --location, --reg: --registry}
  # Those of npm 10 to 12. An abbreviation that is unique only in some of them is listed as a name.
  commands: {access: [], adduser: [add-user], approve-scripts: [], audit: [], bugs: [issues], cache: [],
    ci: [clean-install, ic, install-clean, isntall-clean], completion: [], config: [c], dedupe: [ddp], deny-scripts: [],
    deprecate: [], diff: [], dist-tag: [dist-tags], docs: [ho, home], doctor: [], edit: [], exec: [x], explain: [why],
    explore: [], find-dupes: [], fund: [], get: [], help: [hlep], help-search: [], hook: [], init: [create, innit],
    install: [ad, add, i, in, ins, inst, insta, instal, isnt, isnta, isntal, isntall],
    install-ci-test: [cit, clean-install-test, sit], install-scripts: [], install-test: [it], link: [ln], ll: [la],
    login: [], logout: [], ls: [list], org: [ogr], outdated: [], owner: [author], pack: [pa], patch: [], ping: [], pkg: [],
    prefix: [], profile: [], prune: [], publish: [], query: [], rebuild: [rb], repo: [], restart: [], root: [],
    run: [run-script, rum, urn], sbom: [], search: [find, s, se], set: [], shrinkwrap: [], stage: [], star: [], stars: [],
    start: [], stop: [], team: [], test: [t, tst], token: [], trust: [], undeprecate: [],
    uninstall: [r, remove, rm, un, unlink], unpublish: [], unstar: [], update: [u, up, udpate, upgrade],
    version: [verison], view: [info, sh, show, v], whoami: []}
  quick: [test, run, exec, ls, view]
  rules:
    - allow: ls|ll|view|search|outdated|explain|query|diff|fund|root|prefix|ping|whoami|doctor|help|help-search|sbom
    # npm itself refuses to print a token or a password from its config.
    - allow: config (get|list|ls)|get|owner (ls|list)|dist-tag (ls|l|sl|list)
    - {refuse: .*, with: [--global, --location=global], instead: "install it in the project, or run it with npx"}
    - allow: install|ci|install-test|install-ci-test|update|dedupe|find-dupes|prune|uninstall|rebuild|audit|shrinkwrap
    - allow: pack|pkg|init|cache|version|patch|(approve|deny|install)-scripts|run|test|start|stop|restart|exec

gcloud:
  instead: &cloud say in your reply what should be changed in that account
  valued: [--project, --format, --filter, --region, --zone, --account, --configuration, --verbosity, --limit]
  rules:
    - <<: *no-secrets
      refuse: (\S+ )*(auth (describe|(\S+ )?print-\S+)|config (config-helper|get\S* \S*password)|secrets versions access)
    - <<: *no-secrets
      refuse: (\S+ )+(credentials|auth-tokens|activationkeys|(?<=iap )oauth-clients) (describe|list)
    - {<<: *no-secrets, refuse: info, with: [--show-log]}
    - &no-write-verbs
      refuse: (\S+ )*(add|apply|attach|cancel|copy|cp|create|delete|deploy|destroy|detach|disable|enable|execute|import|invoke|mv|patch|publish|purge|put|remove|reset|resize|restart|restore|revoke|rm|rsync|scale|scp|set|ssh|start|stop|submit|undelete|unset|update|upload)(-\S+)?
    - allow: version|info|help|topic|config get(-value)?|logging read|storage (ls|cat|du)
    - allow: (\S+ )+(list|describe|get-iam-policy)

aws:
  instead: *cloud
  valued: [--profile, --region, --output, --query, --endpoint-url, --color, --ca-bundle]
  rules:
    - <<: *no-secrets
      refuse: \S+ (batch-)?get\S*-(secret-value|tokens?|password(-data)?|credentials|login|stream-key|session-endpoint)
    - <<: *no-secrets
      refuse: \S+ get\S*-((token|credentials)-(for|with)-\S+|(compute|instance|data)-access(-details)?|portal-login-url)
    - <<: *no-secrets
      refuse: (?!apigateway )\S+ (get\S*-api-key|list-api-keys)|apigateway get-usage-plan-keys?|lightsail get-bucket-access-keys
    - <<: *no-secrets
      refuse: cognito-idp (describe-user-pool-client|list-user-pool-client-secrets)|storagegateway describe-chap-credentials
    - <<: *no-secrets
      refuse: ec2 (describe-vpn-connections|get-vpn-connection-device-sample-configuration)|datazone get-connection
    - {<<: *no-secrets, refuse: 'codepipeline (get-(third-party-)?job-details|list-webhooks)|configure (get|export-credentials)'}
    - {<<: *no-secrets, refuse: 'glue get-connections?', without: [--hide-password]}
    # aws and az take any unique start of a flag. A debug log has the session's token in it.
    - {<<: *no-secrets, refuse: .*, with: [--with-de*, --include-v*, --debug]}
    - allow: (\S+ ){0,2}help$|\S+ (describe|list|get|head|batch-get|lookup|search|filter|validate)-\S+
    - allow: s3 ls|logs tail|configure list|dynamodb (query|scan)

az:
  instead: *cloud
  valued: [-g, --resource-group, -n, --name, -o, --output, --query, --subscription]
  rules:
    - *no-write-verbs
    - <<: *no-secrets
      refuse: (\S+ )*(keys?|(admin|query|shared)-key|secrets?|credentials?|appsettings|connection-string|get-access-token)
    - {<<: *no-secrets, refuse: iot (hub|dps) policy|network express-route auth|bot authsetting}
    - <<: *no-secrets
      refuse: .*
      with: [--show-sec*, --show-v*, --with-se*, --resolve-k*, --include-attrib*, --include-static*, --include-full*]
    - allow: version|find|(\S+ )+(list|show|exists)

kubectl:
  instead: say in your reply what should be changed in that cluster
  valued: [-n, --namespace, --context, --cluster, --kubeconfig, -o, --output, -l, --selector, -f, --filename, -c,
    --as, --as-group, --user, -s, --server, --token, --request-timeout]
  rules:
    # Even `describe` prints the token in a service account's secret.
    - {<<: *no-secrets, refuse: '(get|describe|wait) (.*[ ,])?(?i:secrets?)([/,.]\S*)?|create token'}
    - {<<: *no-secrets, refuse: 'get (\S+ )*/\S*/secrets\b\S*'}
    - {<<: *no-secrets, refuse: get, with: [--raw=*/secrets*]}
    - {allow: config (view|get-contexts|get-clusters|current-context), without: [--raw, --flatten]}
    - allow: version|help|get|describe|logs|top|events|explain|diff|wait|kustomize|api-resources|api-versions|cluster-info
    - allow: auth (can-i|whoami)|rollout (status|history)
    - {allow: apply|create, with: [--dry-run=client, --dry-run=server]}

wrangler:
  instead: *cloud
  valued: [-c, --config, -e, --env, --name, --cwd]
  rules:
    - {allow: deploy, with: [--dry-run, --dry-run=true], without: [--dry-run=false]}
    - {allow: '(pages )?dev', without: [--remote, -r]}
    - *no-write-verbs
    - allow: whoami|types|tail|(\S+ )+(list|info|view|status)

cloudflared:
  instead: *cloud
  # With --url it opens a tunnel, and needs no other word.
  bare: [--version, -v, -V]
  rules:
    - allow: version|help|tunnel (list|info|ingress (validate|rule))

cf:
  instead: *cloud
  rules:
    - *no-write-verbs
    - {<<: *no-secrets, refuse: env|e|service-key|oauth-token|ssh-code}
    - {<<: *no-secrets, refuse: service, with: [--params]}
    - allow: version|help|apps?|orgs?|spaces?|routes|services?|domains|buildpacks|stacks|marketplace|logs|events|target$
    - allow: (\S+ )+list
