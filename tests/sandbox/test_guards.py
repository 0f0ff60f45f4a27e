import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from fleet.config.syntax import shipped
from fleet.shim.guard import refusal
from tests.support.steps import attempts, shell

GUARDS = {
    "profile": "a-profile",
    "rules": shipped("permissions", "shared/guards"),
    "gitIsWritable": False,
    "repository": "/tmp/project",
    "scratch": ["/tmp"],
}
ALLOWED = """
    git --version | git log --grep push | git branch --contains HEAD | git branch -avv | git tag --sort -v:refname
    git config --local core.bare | git push --help | git apply --check x | git submodule | git symbolic-ref --short HEAD
    git -C /tmp/scratch commit | git clone url /tmp/scratch | git init /tmp/new | git --git-dir=/tmp/x.git fetch
    gh -R a/b pr view 1 | gh api --method=get x -F a=1 | glab ci list | tea pulls 7 | npm ls -g | npm run x -- -g
    npm --loglevel error ci | gcloud --project p compute instances list | aws --region r ec2 describe-vpcs | aws s3 ls
    az vm show -n create | kubectl -n x get pods | kubectl apply -f x --dry-run=client | wrangler deploy --dry-run
    cloudflared tunnel list | cf apps | ls -l
    npm inst | npm installTest | npm --tag next isntall | npm conf get registry | npm dist-t ls | glab ci get -F json
    glab api projects/1/pipelines/2 | tea api repos/a/b/contents/hooks | gcloud auth list
    gcloud secrets versions list a
    aws apigateway get-api-keys | aws glue get-connections --hide-password | aws iam get-account-password-policy
    az identity federated-credential list | az appconfig kv list | kubectl --as a get pods | kubectl get --raw /healthz
"""
REFUSED = """
    git commit -m --help | git commit -- --help | git branch -vD x | git branch --unset-upstream | git tag -d v1
    git config --unset a.b | git config set a.b c | git reflog expire | git hash-object -w x | git log --output x
    git -C /tmp/scratch push | git -C /tmp/scratch -C ../project commit | git clone /tmp/scratch | /usr/bin/git add .
    git 'status x' | gh auth token -h host | gh auth status -t | gh api -X GET --method POST x | gh api x -ftitle=1
    gh api /graphql -X GET | tea issues 3 close | npm i --location global x | npm -g update | npm dist-tag add a b
    gcloud compute instances delete list | gcloud auth print-access-token | aws s3 rm x | aws ecr get-login-password
    aws secretsmanager get-secret-value | az group create | az storage account keys list | kubectl delete pod x
    kubectl get pods,secrets | kubectl config view --raw | wrangler dev --remote | cloudflared --url x | cf delete list
    npm pu | npm --tag test publish | npm inst -L global x | npm inst --locat=global x | npm distTag add a b
    npm tok list
"""
PRINT_SECRETS = """
    git -C /tmp/scratch credential fill | gh auth status -at | gh auth token | glab ci get --with-variables
    glab pipeline get -p 1 --with-variables=true | glab variable export | glab api projects/a%2Fb/variables?page=2
    glab api -X GET /groups/1/variables/KEY | glab api projects/1/pipelines/2/variables | glab api projects/1/triggers
    tea api /user/actions/runners/registration-token | tea api repos/a/b/hooks | gcloud auth describe me
    gcloud beta vmware private-clouds nsx credentials describe | gcloud iap oauth-clients list b
    gcloud info --show-log
    gcloud secrets versions access 1 --secret list | gcloud config get proxy/password | aws ecr get-login
    aws ssm get-parameter --with-decrypt | aws apigateway get-api-keys --include-values | aws ec2 get-password-data
    aws redshift get-cluster-credentials-with-iam | aws cognito-identity get-credentials-for-identity
    aws s3 ls --debug
    aws appsync list-api-keys | aws s3control get-data-access | aws lightsail get-instance-access-details
    aws cognito-idp describe-user-pool-client | az search admin-key show | az staticwebapp secrets list
    az containerapp show --show-secrets | az appconfig kv list --resolve-keyvault | az iot hub policy list
    kubectl get Secret a | kubectl describe secrets | kubectl get --raw /api/v1/secrets
    kubectl get --raw=/api/v1/secrets
    cf service db --params | cf env app
"""


def commands(text):
    return [command.strip() for line in text.strip().splitlines() for command in line.split("|")]


@pytest.mark.parametrize("command", commands(ALLOWED))
def test_a_read_passes(command):
    assert refusal(GUARDS, shlex.split(command), "/tmp/project") is None


@pytest.mark.parametrize("command", commands(REFUSED))
def test_a_write_is_refused_in_one_line_that_says_what_to_do(command):
    [line] = refusal(GUARDS, shlex.split(command), "/tmp/project").splitlines()
    assert "a-profile" in line and ". Instead, " in line


def test_a_command_that_prints_a_secret_is_refused():
    verdicts = {each: refusal(GUARDS, shlex.split(each), "/tmp/project") or "" for each in commands(PRINT_SECRETS)}
    assert [command for command, verdict in verdicts.items() if "would print a secret" not in verdict] == []


def test_every_spelling_that_npm_takes_has_the_verdict_of_its_command():
    script = """
        const {commands, aliases, deref} = require(process.argv[1]);
        const names = [...commands, ...Object.keys(aliases)];
        const starts = names.flatMap(name => [...name].map((_, n) => name.slice(0, n + 1)));
        const words = starts.flatMap(word => [word, word.replace(/-(.)/g, (_, letter) => letter.toUpperCase())]);
        console.log(JSON.stringify(Object.fromEntries(words.map(word => [word, deref(word)]))));
    """
    module = Path(shutil.which("npm")).resolve().parents[1] / "lib/utils/cmd-list.js"
    meanings = json.loads(subprocess.check_output(["node", "-e", script, module]))
    assert meanings["inst"] == "install"

    def verdict(word):
        return refusal(GUARDS, ["npm", word, "ls"], "/tmp/project")

    assert {word: command for word, command in meanings.items() if command and verdict(word) != verdict(command)} == {}


def test_guards_hold_by_any_usual_way_to_a_program_which_still_finds_its_own_files(tiny):
    script = '#!/bin/sh\necho "${0##*/} $*"; cat "$(dirname "$(readlink -f "$0")")/../lib/data"'
    tiny.write("sdk/lib/data", "found")
    tiny.write("sdk/conda-meta/history", "")
    tiny.write("sdk/bin/gcloud", script, executable=True)
    tiny.write("sdk/bin/many-in-one", script, executable=True)
    (tiny.home / "sdk/bin/gh").symlink_to("many-in-one")
    tiny.env["PATH"] = f"{tiny.home}/sdk/bin:{tiny.env['PATH']}"
    tiny.write(".profile", f"PATH={tiny.env['PATH']}")
    reads = {
        "file": "gcloud version 'a  b' | tr '\\n' : | grep -x 'gcloud version a  b:found'",
        "link": f"{tiny.home}/sdk/bin/gh pr list | tr '\\n' : | grep -x 'gh pr list:found'",
        "link-target": "many-in-one pr merge",
        "link-to-git": "git-upload-pack --advertise-refs . | grep -a HEAD",
        "quick": "git -c a.b=c --no-optional-locks log --oneline | grep Start",
        "stdin": "echo x | git hash-object --stdin | grep ^587be6",
        "own-repository": "cd $(mktemp -d) && git init && git -c user.name=a -c user.email=b commit --allow-empty -m x",
    }
    writes = {
        "path": "gh pr merge 1",
        "login-shell": "bash -lc 'gh pr merge 1'",
        "full-path": f"{tiny.home}/sdk/bin/gh pr merge 1",
        "full-path-of-a-file": f"{tiny.home}/sdk/bin/gcloud app deploy",
        "reset-path": "env -i /bin/sh -c 'git init'",
        "a-read-as-a-value": "git --namespace status init",
        "almost-a-read": "git -c a.b=c config --null a.b c",
        "a-read-that-writes": "git --no-pager log -1 --output=log.txt",
    }
    refused = {f"{name}-126": f"{command}; test $? = 126" for name, command in writes.items()}
    assert attempts(tiny, reads | refused) == {*reads, *refused}
    assert attempts(tiny, reads | writes, "--permission-profile=trusted") == {*reads, *writes}


def test_check_gives_the_verdict_that_a_worker_gets(tiny):
    verdict = tiny.ok("permissions", "check", "builder-restricted", "--", "git", "commit", "-m", "x")
    assert not verdict["allowed"] and shell(tiny, "git commit -m x") == (126, verdict["refusal"] + "\n")
    assert tiny.ok("permissions", "check", "review-readonly", "--", "git", "log", "--help")["allowed"]
    assert tiny.cli("permissions", "check", "trusted", "--", "git", "push").stdout == "allowed\n"
