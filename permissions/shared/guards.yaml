# What a restricted worker may run. The first rule that matches decides, and what matches none is refused.
#   allow, refuse  A regular expression over the first words that are not flags or their values.
#   with           It matches only if one of these flags is given. FLAG=VALUE names a value too.
#   without        It matches only if none of these is given.
#   valued         The flags that take a value.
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
    - {allow: auth status, without: [-t, --show-token]}
    - allow: help|version|status|search|completion|pr (diff|checks)|run (watch|download)|release download|repo clone
    - allow: (pr|issue|repo|run|workflow|release|label|gist|cache|ruleset|project|org|extension) (list|ls|view|status)

glab:
  instead: *hosting
  valued: [-R, --repo, -X, --method, -f, --raw-field, -F, --field, --input, -H, --header, --hostname]
  aliases: {-X: --method}
  rules:
    - {refuse: .*, with: [--web], instead: leave --web out}
    - *no-graphql
    - *api-get
    - *api-plain
    - {allow: auth status, without: [-t, --show-token]}
    - allow: help|version|completion|mr (diff|approvers|issues)|repo (search|contributors|clone)
    - allow: (mr|issue|incident|repo|project|release|label|milestone|schedule|snippet) (list|ls|view|show)
    - allow: (ci|pipe|pipeline) (list|ls|get|status|trace|lint|config compile)

tea:
  instead: *hosting
  valued: [-r, --repo, -R, --remote, -l, --login, -o, --output, --state, -X, --method, -f, --field, -F, -d, --data, -H]
  aliases: {-X: --method}
  rules:
    - *api-get
    - *api-plain
    - allow: help|whoami|logins? (list|ls)|repos? (search|s)|(pulls?|pr) review-comments
    - allow: (issues?|i|pulls?|pr|labels?|milestones?|ms|releases?|r|repos?|branch(es)?|b|orgs?|times?)( list| ls| \d+$|$)
    - allow: actions (runs?|workflows?)( list| ls| view| logs|$)

npm:
  instead: say in your reply what should be published or changed
  valued: [-w, --workspace, -C, --prefix, --registry, --loglevel, --cache, --userconfig, --location, --omit, --include]
  quick: [test, run, exec, ls, view]
  rules:
    - allow: ls|list|la|ll|view|v|info|show|search|s|outdated|explain|why|query|diff|fund|root|prefix|ping|whoami|doctor
    - allow: help|help-search|sbom|(config|c) (get|list|ls)|get|(dist-tags?|owner) (ls|list)
    - {refuse: .*, with: [-g, --global, --location=global], instead: "install it in the project, or run it with npx"}
    - allow: install|i|in|add|ci|clean-install|it|install-test|cit|install-ci-test|update|up|upgrade|dedupe|ddp|prune
    - allow: uninstall|un|unlink|remove|rm|r|rebuild|rb|audit|pack|pkg|init|create|shrinkwrap|cache|version|find-dupes
    - allow: run|run-script|test|t|tst|start|stop|restart|exec|x

gcloud:
  instead: &cloud say in your reply what should be changed in that account
  valued: [--project, --format, --filter, --region, --zone, --account, --configuration, --verbosity, --limit]
  rules:
    - &no-write-verbs
      refuse: (\S+ )*(add|apply|attach|cancel|copy|cp|create|delete|deploy|destroy|detach|disable|enable|execute|import|invoke|mv|patch|publish|purge|put|remove|reset|resize|restart|restore|revoke|rm|rsync|scale|scp|set|ssh|start|stop|submit|undelete|unset|update|upload)(-\S+)?
    - allow: version|info|help|topic|config get(-value)?|logging read|storage (ls|cat|du)
    - allow: (\S+ )+(list|describe|get-iam-policy)

aws:
  instead: *cloud
  valued: [--profile, --region, --output, --query, --endpoint-url, --color, --ca-bundle]
  rules:
    - &no-secrets
      refuse: \S+ (batch-)?get\S*-(secret-value|token|password|credentials)
      instead: ask your manager, since that would print a secret
    - {refuse: .*, with: [--with-decryption]}
    - allow: (\S+ ){0,2}help$|\S+ (describe|list|get|head|batch-get|lookup|search|filter|validate)-\S+
    - allow: s3 ls|logs tail|configure list|dynamodb (query|scan)

az:
  instead: *cloud
  valued: [-g, --resource-group, -n, --name, -o, --output, --query, --subscription]
  rules:
    - *no-write-verbs
    - {<<: *no-secrets, refuse: '(\S+ )*(keys?|secret|credentials?|appsettings|connection-string)'}
    - allow: version|find|(\S+ )+(list|show|exists)

kubectl:
  instead: say in your reply what should be changed in that cluster
  valued: [-n, --namespace, --context, --cluster, --kubeconfig, -o, --output, -l, --selector, -f, --filename, -c]
  rules:
    - {<<: *no-secrets, refuse: 'get (\S+[ ,])*secrets?([/,.]\S*)?'}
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
    - allow: version|help|apps?|orgs?|spaces?|routes|services?|domains|buildpacks|stacks|marketplace|logs|events|target$
    - allow: (\S+ )+list
