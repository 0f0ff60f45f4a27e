"""A local GitHub: the REST and GraphQL calls that agent-fleet makes, as GitHub's OpenAPI description gives them.

Its repositories are real bare ones, so a pull request's head, its conflicts and its merge all come from git.
"""

import itertools
import re
import subprocess
import threading

from tests.support.github_http import Answer, Server
from tests.support.user import TOOLS

# The one host for which gh uses plain HTTP. It reaches the server as its proxy.
HOST, NAME, TOKEN = "github.localhost", "sample/project", "dummy-token-for-the-local-github"
# The user whose token that is, and a colleague with write access.
ME, WRITER = "sample", "maintainer"
# What `ci` can give for a check, besides None for a pass and the log of a failure.
RUNNING, CANCELLED = {"status": "in_progress", "conclusion": None}, {"status": "completed", "conclusion": "cancelled"}
NOT_FOUND = Answer(404, {"message": "Not Found"})


class GitHub(Server):
    """Serves one repository, and gives the user's clone the remote `origin` for it."""

    def __init__(self, user):
        super().__init__(TOKEN)
        self.user = user
        self.issues, self.pulls, self.comments, self.review_comments, self.reviews = [], [], [], [], []
        # Returns the check runs of a commit, as {name: None | log | RUNNING | CANCELLED}.
        self.ci = lambda sha: {}
        # Returns the older kind of check, as {context: state}.
        self.statuses = lambda sha: {}
        self.permissions = {ME: "admin", WRITER: "write"}
        self.shows_permissions = True
        self.settings = {f"allow_{each}": True for each in ("squash_merge", "rebase_merge", "merge_commit")}
        self.rules = []
        # The state of a pull request that has no conflict. With "blocked", it waits for an approval.
        self.merge_state = "blocked"
        self.auto_merge_error = None
        # The head commit of each pull request that was merged, and the first comment of each resolved thread.
        self.merged, self.resolved = [], set()
        self._ids, self._runs = itertools.count(5_000_000_001), {}
        self.default_branch = user.git("branch", "--show-current").decode().strip()
        self.remote = self._add_remote("origin", NAME)
        self.folders = {NAME: self.remote}
        user.env |= {"GH_TOKEN": TOKEN, "HTTP_PROXY": f"http://127.0.0.1:{self.server_port}", "NO_PROXY": "127.0.0.1"}
        user.env["PATH"] += f":{TOOLS}/gh/bin"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    # What a test does on GitHub.

    def fork(self, name="me/project"):
        """Make `origin` a fork, and `upstream` the repository, as `gh repo fork` does. Return the fork's folder."""
        self.user.git("remote", "rename", "origin", "upstream")
        self.folders[name] = self._add_remote("origin", name)
        return self.folders[name]

    def git(self, *words, repository=NAME):
        return self.user.git(*words, cwd=self.folders[repository]).decode().strip()

    def tip(self, branch, repository=NAME):
        return self.git("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}", repository=repository)

    def push(self, branch, name, text):
        """Commit a file to a branch, as a colleague would, and return the commit."""
        clone = self.user.home / f"colleague-{next(self._ids)}"
        self.user.git("clone", "-q", "--branch", branch, self.remote, clone)
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_bytes(text.encode())
        for words in (["add", "."], ["commit", "-qm", f"Change {name} as a colleague"], ["push", "-q"]):
            self.user.git(*words, cwd=clone)
        return self.tip(branch)

    def add_issue(self, title, body=None, *, labels=(), author=WRITER, state="open"):
        number = self._next_number()
        place = {"number": number, "html_url": f"https://{HOST}/{NAME}/issues/{number}", "state": state}
        content = {"title": title, "body": body, "labels": [{"name": label} for label in labels], "comments": 0}
        self.issues.append({**place, **content, **self._written_by(author)})
        return self.issues[-1]

    def comment(self, number, body, *, author=WRITER):
        """Comment on an issue, or in the conversation of a pull request."""
        for issue in (each for each in self.issues if each["number"] == number):
            issue["comments"] += 1
        return self._add(self.comments, number, "issuecomment-", author, body=body)

    def review(self, number, body, *, state="CHANGES_REQUESTED", author=WRITER):
        return self._add(self.reviews, number, "pullrequestreview-", author, body=body, state=state)

    def review_comment(self, number, body, *, path, line, author=WRITER, review=None, **more):
        """Comment on a line. As on GitHub, the comment belongs to a review, which by default has no text."""
        review = review or self.review(number, "", state="COMMENTED", author=author)
        place = {"path": path, "line": line, "original_line": line, "start_line": None, "side": "RIGHT"}
        place |= {"diff_hunk": "@@ -0,0 +1 @@", "pull_request_review_id": review["id"]}
        return self._add(self.review_comments, number, "discussion_r", author, body=body, **place | more)

    def pull(self, number):
        """Return a pull request, with the head that its branch has now."""
        [pull] = [each for each in self.pulls if each["number"] == number]
        if pull["state"] == "open":
            head = pull["head"]
            head["sha"] = self.tip(head["ref"], head["repo"]["full_name"]) or head["sha"]
            pull["base"]["sha"] = self.tip(pull["base"]["ref"])
            # GitHub also counts it as merged when its commits reach the target by a push.
            if head["sha"] in self.git("rev-list", pull["base"]["sha"]).split():
                pull |= {"state": "closed", "merged_at": "2026-01-01T00:00:00Z", "merge_commit_sha": head["sha"]}
        return pull

    def merge(self, number, method="squash"):
        """Merge a pull request, and close the issues that its text names with a keyword."""
        pull = self.pull(number)
        parents = ["-p", pull["base"]["sha"], *(["-p", pull["head"]["sha"]] if method == "merge" else [])]
        commit = self.git("commit-tree", self._merged_tree(pull), *parents, "-m", f"{pull['title']} (#{number})")
        self.git("update-ref", f"refs/heads/{pull['base']['ref']}", commit)
        self.merged.append(pull["head"]["sha"])
        pull |= {"state": "closed", "merged_at": "2026-01-01T00:00:00Z", "merge_commit_sha": commit, "method": method}
        named = re.findall(r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? #(\d+)", pull["body"] or "")
        for issue in self.issues if pull["base"]["ref"] == self.default_branch else []:
            if str(issue["number"]) in named:
                issue["state"] = "closed"
        return commit

    # The API.

    def answer(self, method, path, query, body):
        if (method, path) == ("POST", "/graphql"):
            return self._graphql(body["query"], body["variables"])
        if found := re.fullmatch(r"/logs/(\d+)", path):
            return Answer(200, self._runs[int(found[1])].encode())
        if (name := path.removeprefix("/repos/")) in self.folders:
            return self._repository(name)
        for route, handler in {
            r"GET issues": self._list_issues,
            r"GET issues/(\d+)": self._get_issue,
            r"GET issues/(\d+)/comments": lambda number, **_: self._about(self.comments, number),
            r"POST issues/(\d+)/comments": self._post_comment,
            r"GET collaborators/([^/]+)/permission": self._permission,
            r"GET pulls": self._list_pulls,
            r"POST pulls": self._create_pull,
            r"GET pulls/(\d+)": self._get_pull,
            r"PUT pulls/(\d+)/merge": self._merge,
            r"PUT pulls/(\d+)/update-branch": self._update_branch,
            r"GET pulls/(\d+)/reviews": lambda number, **_: self._about(self.reviews, number),
            r"GET pulls/(\d+)/comments": lambda number, **_: self._about(self.review_comments, number),
            r"POST pulls/(\d+)/comments/(\d+)/replies": self._reply,
            r"GET commits/(\w+)/check-runs": self._check_runs,
            r"GET commits/(\w+)/status": self._combined_status,
            r"GET actions/jobs/(\d+)/logs": self._redirect_to_log,
            r"GET rules/branches/(.+)": lambda _branch, **_: Answer(200, self.rules),
        }.items():
            if found := re.fullmatch(route, f"{method} {path.removeprefix(f'/repos/{NAME}/')}"):
                return handler(*found.groups(), query=query, body=body)
        return NOT_FOUND

    def _repository(self, name):
        facts = {"full_name": name, "fork": name != NAME, "default_branch": self.default_branch}
        return Answer(200, facts | (self.settings if name == NAME else {"parent": {"full_name": NAME}}))

    def _issues_and_pulls(self):
        pulls = [{**pull, "labels": pull.get("labels", []), "pull_request": {}} for pull in self.pulls]
        return sorted([*self.issues, *pulls], key=lambda each: each["number"])

    def _list_issues(self, *, query, body):
        wanted = set(filter(None, query.get("labels", "").casefold().split(",")))
        found = [
            each
            for each in self._issues_and_pulls()
            if each["state"] == "open" and wanted <= {label["name"].casefold() for label in each["labels"]}
        ]
        return Answer(200, found if query.get("direction") == "asc" else found[::-1])

    def _get_issue(self, number, **_):
        found = (Answer(200, each) for each in self._issues_and_pulls() if each["number"] == int(number))
        return next(found, NOT_FOUND)

    def _post_comment(self, number, *, query, body):
        return Answer(201, self.comment(int(number), body["body"], author=ME))

    def _permission(self, login, **_):
        if not self.shows_permissions:
            return Answer(403, {"message": "Must have push access to view collaborator permission."})
        return Answer(200, {"permission": self.permissions.get(login, "read"), "user": {"login": login}})

    def _list_pulls(self, *, query, body):
        found = [
            pull
            for pull in map(self.pull, [each["number"] for each in reversed(self.pulls)])
            if query.get("state", "open") in ("all", pull["state"])
            and query.get("base") in (None, pull["base"]["ref"])
            # GitHub ignores a head without its owner.
            and (":" not in query.get("head", "") or query["head"] == pull["head"]["label"])
        ]
        return Answer(200, found)

    def _create_pull(self, *, query, body):
        owner, _, branch = body["head"].rpartition(":")
        source = next((name for name in self.folders if name.startswith(f"{owner}/")), NAME)
        source = body.get("head_repo", source)
        label = f"{source.partition('/')[0]}:{branch}"
        if not self.tip(branch, source):
            return _invalid({"resource": "PullRequest", "field": "head", "code": "invalid"})
        if self._list_pulls(query={"head": label, "base": body["base"]}, body={}).content:
            return _invalid({"code": "custom", "message": f"A pull request already exists for {label}."})
        number = self._next_number()
        pull = {"number": number, "node_id": f"PR_{number}", "html_url": f"https://{HOST}/{NAME}/pull/{number}"}
        pull |= {"title": body["title"], "body": body.get("body") or None, "draft": body.get("draft", False)}
        pull |= {"head": {"ref": branch, "label": label, "repo": {"full_name": source}}, "base": {"ref": body["base"]}}
        pull |= {"state": "open", "merged_at": None, "merge_commit_sha": None, "auto_merge": None}
        self.pulls.append(pull | self._written_by(ME))
        return Answer(201, self.pull(number) | {"mergeable": None, "mergeable_state": "unknown"})

    def _get_pull(self, number, **_):
        pull = self.pull(int(number))
        state = self._merge_state(pull)
        mergeable = None if state == "unknown" else state != "dirty"
        return Answer(200, pull | {"merged": bool(pull["merged_at"]), "mergeable": mergeable, "mergeable_state": state})

    def _merge_state(self, pull):
        if pull["state"] != "open":
            return "unknown"
        return "dirty" if not self._merged_tree(pull) else "draft" if pull["draft"] else self.merge_state

    def _merged_tree(self, pull):
        head = pull["head"]
        if head["repo"]["full_name"] != NAME:
            self.git("fetch", "-q", self.folders[head["repo"]["full_name"]], head["ref"])
        command = ["git", "merge-tree", "--write-tree", pull["base"]["sha"], head["sha"]]
        done = subprocess.run(command, cwd=self.remote, capture_output=True, text=True)
        return None if done.returncode else done.stdout.strip()

    def _allows(self, method):
        is_set = self.settings.get("allow_merge_commit" if method == "merge" else f"allow_{method}_merge", True)
        by_rules = (rule.get("parameters", {}).get("allowed_merge_methods", [method]) for rule in self.rules)
        return is_set and all(method in methods for methods in by_rules)

    def _merge(self, number, *, query, body):
        pull = self.pull(int(number))
        if not self._allows(body["merge_method"]):
            return Answer(
                405, {"message": f"{body['merge_method'].title()} merges are not allowed on this repository."}
            )
        if self._merge_state(pull) not in ("clean", "has_hooks", "unstable"):
            return Answer(405, {"message": "Pull Request is not mergeable"})
        if body["sha"] != pull["head"]["sha"]:
            return Answer(409, {"message": "Head branch was modified. Review and try the merge again."})
        commit = self.merge(pull["number"], body["merge_method"])
        return Answer(200, {"sha": commit, "merged": True, "message": "Pull Request successfully merged"})

    def _update_branch(self, number, *, query, body):
        pull = self.pull(int(number))
        if body["expected_head_sha"] != pull["head"]["sha"]:
            return Answer(422, {"message": "expected head sha didn't match current head ref."})
        parents = ["-p", pull["head"]["sha"], "-p", pull["base"]["sha"]]
        commit = self.git("commit-tree", self._merged_tree(pull), *parents, "-m", "Merge the target")
        self.git("update-ref", f"refs/heads/{pull['head']['ref']}", commit)
        return Answer(202, {"message": "Updating pull request branch."})

    def _reply(self, number, comment_id, *, query, body):
        for first in self.review_comments:
            if first["id"] == int(comment_id) and "in_reply_to_id" not in first:
                place = {"path": first["path"], "line": first["line"], "in_reply_to_id": first["id"]}
                return Answer(201, self.review_comment(int(number), body["body"], author=ME, **place))
        return NOT_FOUND

    def _check_runs(self, sha, **_):
        runs = []
        for name, outcome in self.ci(sha).items():
            run_id = hash((sha, name)) % 10**11
            run = {"id": run_id, "name": name, "head_sha": sha, "app": {"slug": "github-actions"}}
            run |= {"html_url": f"https://{HOST}/{NAME}/actions/runs/1/job/{run_id}"}
            run |= {"output": {"title": None, "summary": None, "text": None}}
            if isinstance(outcome, str):
                self._runs[run_id] = "".join(f"2026-01-01T00:00:00.0000000Z {line}\n" for line in outcome.split("\n"))
            ended = {"status": "completed", "conclusion": "success" if outcome is None else "failure"}
            runs.append(run | (outcome if isinstance(outcome, dict) else ended))
        return Answer(200, {"total_count": len(runs), "check_runs": runs}, listed="check_runs")

    def _combined_status(self, sha, **_):
        found = self.statuses(sha)
        states = set(found.values())
        state = "failure" if states & {"error", "failure"} else "success" if states == {"success"} else "pending"
        statuses = [
            {
                "context": name,
                "state": each,
                "description": f"The build is {each}",
                "target_url": "https://ci.invalid/1",
            }
            for name, each in found.items()
        ]
        return Answer(200, {"state": state, "total_count": len(statuses), "statuses": statuses}, listed="statuses")

    def _redirect_to_log(self, job_id, **_):
        if int(job_id) not in self._runs:
            return NOT_FOUND
        return Answer(302, b"", headers={"Location": f"http://storage.invalid/logs/{job_id}"})

    def _graphql(self, query, variables):
        if "reviewThreads" in query:
            firsts = [each["id"] for each in self.review_comments if "in_reply_to_id" not in each]
            nodes = [
                {"isResolved": each in self.resolved, "comments": {"nodes": [{"fullDatabaseId": str(each)}]}}
                for each in firsts
            ]
            start = int(variables.get("after") or 0)
            page = {"hasNextPage": start + 100 < len(nodes), "endCursor": str(start + 100)}
            threads = {"nodes": nodes[start : start + 100], "pageInfo": page}
            return Answer(200, {"data": {"repository": {"pullRequest": {"reviewThreads": threads}}}})
        if "disablePullRequestAutoMerge" in query:
            self.pull(int(variables["id"].removeprefix("PR_")))["auto_merge"] = None
            return Answer(200, {"data": {"disablePullRequestAutoMerge": {"clientMutationId": None}}})
        assert "enablePullRequestAutoMerge" in query, query
        pull, method = self.pull(int(variables["id"].removeprefix("PR_"))), variables["method"].lower()
        problem = self.auto_merge_error
        if pull["state"] != "open" or pull["draft"]:
            problem = f"Pull request Pull request is {'a draft' if pull['draft'] else 'closed'}"
        elif not self._allows(method):
            problem = f"Merge method {method} merging is not allowed on this repository"
        elif self.merge_state in ("clean", "has_hooks", "unstable"):
            problem = problem or f"Pull request Pull request is in {self.merge_state} status"
        if problem:
            return Answer(200, {"data": None, "errors": [{"type": "UNPROCESSABLE", "message": problem}]})
        pull["auto_merge"] = {"merge_method": method}
        return Answer(200, {"data": {"enablePullRequestAutoMerge": {"clientMutationId": None}}})

    def _add_remote(self, remote, name):
        folder = self.user.home / ("remote.git" if name == NAME else "fork.git")
        self.user.git("clone", "-q", "--bare", self.user.repo, folder)
        self.user.git("config", "core.logAllRefUpdates", "true", cwd=folder)  # A test can count the pushes.
        self.user.git("remote", "add", remote, url := f"https://{HOST}/{name}.git")
        self.user.git("config", f"url.{folder}.insteadOf", url)
        return folder

    def _next_number(self):
        return len(self.issues) + len(self.pulls) + 1

    def _written_by(self, login):
        association = "OWNER" if login == ME else "COLLABORATOR" if login in self.permissions else "NONE"
        user = login and {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}
        return {"user": user, "author_association": association}

    def _add(self, records, number, anchor, author, **fields):
        record_id = next(self._ids)
        url = f"https://{HOST}/{NAME}/pull/{number}#{anchor}{record_id}"
        records.append({"id": record_id, "about": number, "html_url": url, **self._written_by(author), **fields})
        return records[-1]

    def _about(self, records, number):
        return Answer(200, [each for each in records if each["about"] == int(number)])


def _invalid(error):
    return Answer(422, {"message": "Validation Failed", "errors": [error]})
