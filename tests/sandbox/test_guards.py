import shlex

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


def test_guards_hold_by_any_usual_way_to_a_program_which_still_finds_its_own_files(user):
    script = '#!/bin/sh\necho "${0##*/} $*"; cat "$(dirname "$(readlink -f "$0")")/../lib/data"'
    user.write("sdk/lib/data", "found")
    user.write("sdk/conda-meta/history", "")
    user.write("sdk/bin/gcloud", script, executable=True)
    user.write("sdk/bin/many-in-one", script, executable=True)
    (user.home / "sdk/bin/gh").symlink_to("many-in-one")
    user.env["PATH"] = f"{user.home}/sdk/bin:{user.env['PATH']}"
    user.write(".profile", f"PATH={user.env['PATH']}")
    reads = {
        "file": "gcloud version 'a  b' | tr '\\n' : | grep -x 'gcloud version a  b:found'",
        "link": f"{user.home}/sdk/bin/gh pr list | tr '\\n' : | grep -x 'gh pr list:found'",
        "link-target": "many-in-one pr merge",
        "link-to-git": "git-upload-pack --advertise-refs . | grep -a HEAD",
        "quick": "git -c a.b=c --no-optional-locks log --oneline | grep Start",
        "stdin": "echo x | git hash-object --stdin | grep ^587be6",
        "own-repository": "cd $(mktemp -d) && git init && git -c user.name=a -c user.email=b commit --allow-empty -m x",
    }
    writes = {
        "path": "gh pr merge 1",
        "login-shell": "bash -lc 'gh pr merge 1'",
        "full-path": f"{user.home}/sdk/bin/gh pr merge 1",
        "full-path-of-a-file": f"{user.home}/sdk/bin/gcloud app deploy",
        "reset-path": "env -i /bin/sh -c 'git init'",
        "a-read-as-a-value": "git --namespace status init",
        "almost-a-read": "git -c a.b=c config --null a.b c",
        "a-read-that-writes": "git --no-pager log -1 --output=log.txt",
    }
    refused = {f"{name}-126": f"{command}; test $? = 126" for name, command in writes.items()}
    assert attempts(user, reads | refused) == {*reads, *refused}
    assert attempts(user, reads | writes, "--permission-profile=trusted") == {*reads, *writes}


def test_check_gives_the_verdict_that_a_worker_gets(user):
    verdict = user.ok("permissions", "check", "builder-restricted", "--", "git", "commit", "-m", "x")
    assert not verdict["allowed"] and shell(user, "git commit -m x") == (126, verdict["refusal"] + "\n")
    assert user.ok("permissions", "check", "review-readonly", "--", "git", "log", "--help")["allowed"]
    assert user.cli("permissions", "check", "trusted", "--", "git", "push").stdout == "allowed\n"
