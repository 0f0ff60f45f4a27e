"""The real package managers and git read private sources from a sandbox that has no token."""

import base64
import json
import sys

import pytest

from tests.support import toolchains
from tests.support.apis import Shell
from tests.support.registries import TOKEN, Network, PrivateSite, search_for
from tests.support.steps import REPORT, configure
from tests.support.user import TOOLS

SEALED = "--permission-profile=builder-sealed"
BASIC = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
NO_TOKEN = search_for(TOKEN, BASIC.split()[1])
PACKAGE = {"name": "sample", "version": "1.0.0", "dependencies": {"@acme/answer": "1.0.0"}}


@pytest.fixture
def network():
    with Network() as made:
        yield made


def run(user, command, *flags):
    """Run a command as a worker's check, and return its output."""
    done = user.cli("run", "--json", "hello", "--check", command, *flags)
    check = json.loads(done.stdout).get("check")
    assert check and check["exitCode"] == 0, check["output"] if check else done.stdout
    assert TOKEN not in done.stdout + done.stderr
    return check["output"]


def add_scoped_package(site):
    site.add_npm_package("@acme/answer", "module.exports = 42")


def test_npm_installs_a_private_package_and_cannot_publish(tiny, network):
    site = network.site("npm.corp.test")
    add_scoped_package(site)
    authority = network.connect(tiny, trusts=False)
    tiny.write(".npmrc", f"@acme:registry={site.url}/\n//npm.corp.test/:_authToken={TOKEN}\ncafile={authority}\n")
    tiny.write("project/package.json", PACKAGE)
    publish = f"npm publish --registry {site.url} --//npm.corp.test/:_authToken=any"
    install = f"npm install --registry {site.url} && node -p \"require('@acme/answer')\""
    assert "42" in run(tiny, f"{install} && ! {publish} && {NO_TOKEN}", SEALED)
    assert {method for method, _ in site.logged_in()} == {"GET", "POST"}
    assert all("/security/" in path for method, path in site.logged_in() if method == "POST")
    assert f'"resolved": "{site.url}/@acme/answer/-/' in (tiny.repo / "package-lock.json").read_text()


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], [SEALED]], ids=["open", "sealed"])
@pytest.mark.parametrize("tool", ["pnpm", "yarn", "berry"])
def test_other_node_package_managers_install_a_private_package(tiny, network, tool, flags):
    site = network.site("npm.corp.test")
    add_scoped_package(site)
    network.connect(tiny)
    tiny.env["ACME_TOKEN"] = TOKEN
    tiny.write("project/package.json", PACKAGE)
    if tool == "berry":
        scope = f"npmScopes:\n  acme:\n    npmRegistryServer: {site.url}\n    npmAlwaysAuth: true\n"
        login = f"npmRegistries:\n  //npm.corp.test:\n    npmAuthToken: {TOKEN}\n"
        tiny.write(".yarnrc.yml", f"enableTelemetry: false\nnodeLinker: node-modules\n{scope}{login}")
        tiny.write("project/yarn.lock", "")
        tiny.env["PATH"] = f"{toolchains.YARN_BERRY.parent}:{tiny.env['PATH']}"
    else:
        tiny.write(".npmrc", f"registry={site.url}/\n//npm.corp.test/:_authToken=${{ACME_TOKEN}}\n")
        toolchains.put_on_path(tiny, tool)
    install = "pnpm install" if tool == "pnpm" else "yarn install"
    assert "42" in run(tiny, f"{install} && node -p \"require('@acme/answer')\" && {NO_TOKEN}", *flags)
    assert site.downloads()


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], [SEALED]], ids=["open", "sealed"])
def test_a_registry_on_loopback_keeps_its_url_in_the_lock_file(tiny, flags):
    with PrivateSite() as site:
        add_scoped_package(site)
        tiny.write(".npmrc", f"registry={site.url}\n//127.0.0.1:{site.port}/:_authToken={TOKEN}\n")
        tiny.write("project/package.json", PACKAGE)
        run(tiny, f"npm install && {NO_TOKEN}", *flags)
        assert f'"resolved": "{site.url}/' in (tiny.repo / "package-lock.json").read_text()


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], [SEALED, "--allow-host=files.test"]], ids=["open", "sealed"])
def test_pip_and_uv_install_and_a_redirect_to_another_host_has_no_login(tiny, network, flags):
    site, files = network.site("pypi.corp.test"), network.site("files.test")
    site.logins, files.logins = {BASIC}, set()
    site.add_wheels(TOOLS / "wheels")
    files.add_wheels(TOOLS / "wheels")
    site.redirects = {path: files.url + path for path in site.pages if path.startswith("/pluggy")}
    network.connect(tiny)
    tiny.write(".config/pip/pip.conf", f"[global]\nindex-url = https://me:{TOKEN}@pypi.corp.test/simple\n")
    tiny.write(".config/uv/uv.toml", f'[[index]]\nurl = "{site.url}/simple"\ndefault = true\n')
    tiny.write(".netrc", f"machine pypi.corp.test login me password {TOKEN}\n")
    toolchains.put_on_path(tiny, "uv")
    project = '[project]\nname = "sample"\nversion = "1"\ndependencies = ["pluggy", "iniconfig"]\n'
    tiny.write("project/pyproject.toml", project)
    run(tiny, f"{sys.executable} -m pip install -t by-pip pluggy iniconfig && uv sync && {NO_TOKEN}", *flags)
    assert (tiny.repo / "by-pip/pluggy").is_dir() and f"{site.url}/simple" in (tiny.repo / "uv.lock").read_text()
    assert files.downloads() and not files.logged_in()


@pytest.fixture
def forge(tiny, network):
    """Return a git host with the repositories acme/lib and acme/lib-secret, which the user's helper has a login for."""
    site = network.site("git.corp.test")
    site.logins, site.git_folder = {BASIC}, tiny.home / "server"
    for name in ("lib", "lib-secret"):
        tiny.git("clone", "--bare", tiny.repo, site.git_folder / f"acme/{name}.git")
    authority = network.connect(tiny, trusts=False)
    tiny.write(".git-credentials", f"https://me:{TOKEN}@git.corp.test\n")
    tiny.write(".gitconfig", f"[credential]\n\thelper = store\n[http]\n\tsslCAInfo = {authority}\n")
    return site


@pytest.mark.parametrize("flags", [[], pytest.param([SEALED], marks=pytest.mark.full)], ids=["open", "sealed"])
def test_git_fetches_only_the_listed_repository_and_cannot_push(tiny, forge, flags):
    configure(tiny, gateway={"repositories": [f"{forge.url}/acme/lib.git"]})
    tricks = ("lib.git/../lib-secret.git", "lib.git/%2e%2e/lib-secret.git", "lib.git%2f..%2flib-secret.git")
    commands = [
        f"cd /tmp && git clone -q {forge.url}/acme/lib && git clone -q git@git.corp.test:acme/lib.git by-ssh",
        "! git -C lib push origin HEAD:refs/heads/new",
        f"! git ls-remote {forge.url}/acme/lib-secret.git",
        *(f"! curl -fs --path-as-is {forge.url}/acme/{each}/info/refs?service=git-upload-pack" for each in tricks),
        f"! curl -fs '{forge.url}/acme/lib.git/info/refs?service=git-upload-pack&service=git-receive-pack'",
        NO_TOKEN,
    ]
    run(tiny, " && ".join(commands), *flags)
    assert {path.replace(".git", "") for _, path in forge.logged_in()} == {
        "/acme/lib/info/refs?service=git-upload-pack",
        "/acme/lib/git-upload-pack",
    }


@pytest.mark.full
def test_a_closed_network_reaches_a_listed_repository_only_if_it_admits_the_host(tiny, forge):
    configure(tiny, gateway={"repositories": [f"{forge.url}/acme/*"]})
    fetch = f"git ls-remote {forge.url}/acme/lib-secret.git"
    run(tiny, f"! {fetch}", "--network=none")
    assert "--allow-host git.corp.test:443" in run(tiny, f"! {fetch}", "--network=allowlist")
    assert not forge.requests
    run(tiny, fetch, "--network=allowlist", "--allow-host=git.corp.test")


@pytest.mark.full
def test_git_says_how_to_give_a_login_and_a_public_repository_needs_none(tiny, forge):
    (tiny.home / ".git-credentials").unlink()
    configure(tiny, gateway={"repositories": [f"{forge.url}/acme/lib"]})
    assert "your git has no stored login" in run(tiny, f"! git ls-remote {forge.url}/acme/lib", SEALED)
    forge.logins = set()
    run(tiny, f"git ls-remote {forge.url}/acme/lib", SEALED)


@pytest.mark.full
def test_a_token_command_runs_again_after_a_rejection_and_no_reply_gives_a_login_away(tiny, network):
    site = network.site("files.corp.test")
    site.pages["/team/file"] = b"private"
    network.connect(tiny)
    tiny.write("tokens", f"expired-0123456789\n{TOKEN}\n")
    listed = [
        {"url": f"{site.url}/team", "tokenCommand": "head -1 tokens; sed -i 1d tokens"},
        {"url": f"{site.url}/other", "tokenCommand": "echo wr0ng-t0ken-of-mine", "username": "me"},
        {"url": f"{site.url}/broken", "tokenCommand": "exit 3"},
    ]
    configure(tiny, gateway={"registries": listed})
    output = run(tiny, "; ".join(f"curl -si {site.url}/{name}/file" for name in ("team", "other", "broken")))
    assert "private" in output and "of-the-user" not in output
    assert "bad login: Basic [redacted]" in output and "failed with status 3" in output


@pytest.mark.full
def test_the_project_s_setup_installs_a_private_package_in_a_private_workspace(tiny, network):
    site = network.site("npm.corp.test")
    add_scoped_package(site)
    network.connect(tiny)
    tiny.write(".npmrc", f"//npm.corp.test/:_authToken={TOKEN}\n")
    tiny.write("project/.npmrc", f"@acme:registry={site.url}/\n")
    tiny.write("project/package.json", PACKAGE)
    tiny.write("project/.gitignore", "node_modules\npackage-lock.json\n")
    tiny.git("add", ".")
    tiny.git("commit", "-m", "Add a package")
    configure(tiny, projects={str(tiny.repo): {"setup": ["npm install --no-audit"]}})
    result = tiny.ok("run", "--worktree", f"shell node -p \"require('@acme/answer')\" && {NO_TOKEN} && echo clean")
    assert result["reply"].split() == ["42", "clean"]


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], [SEALED]], ids=["open", "sealed"])
def test_cargo_builds_from_a_registry_that_requires_a_login(tiny, network, flags):
    site = network.site("crates.corp.test")
    site.logins = {TOKEN}
    site.add_crate("answer", "pub const IT: u8 = 42;")
    site.pages["/index/config.json"] = json.dumps({"dl": f"{site.url}/crates", "auth-required": True}).encode()
    network.connect(tiny)
    toolchains.put_on_path(tiny, "cargo")
    tiny.write(".cargo/config.toml", f'[registries.my-corp]\nindex = "sparse+{site.url}/index/"\n')
    tiny.write(".cargo/credentials.toml", f'[registries.my-corp]\ntoken = "{TOKEN}"\n')
    dependency = 'answer = { version = "1", registry = "my-corp" }'
    tiny.write("project/Cargo.toml", f'[package]\nname = "sample"\nedition = "2021"\n[dependencies]\n{dependency}\n')
    tiny.write("project/src/main.rs", "fn main() {}")
    run(tiny, f"cargo fetch && {NO_TOKEN}", *flags)
    assert site.downloads()


@pytest.mark.full
def test_go_downloads_from_a_module_proxy_with_a_login_from_the_netrc(tiny, network):
    site = network.site("go.corp.test")
    site.logins = {BASIC}
    site.pages["/corp.test/lib/@v/list"] = b"v1.2.3"
    site.pages["/corp.test/lib/@v/v1.2.3.info"] = b'{"Version": "v1.2.3"}'
    site.pages["/corp.test/lib/@v/v1.2.3.mod"] = b"module corp.test/lib\n"
    network.connect(tiny)
    toolchains.put_on_path(tiny, "go")
    tiny.env |= {"GOPROXY": site.url, "GOSUMDB": "off"}
    tiny.write(".netrc", f"machine go.corp.test\n  login me\n  password {TOKEN}\n")
    assert "v1.2.3" in run(tiny, f"go list -m corp.test/lib@latest && {NO_TOKEN}")


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], [SEALED]], ids=["open", "sealed"])
def test_maven_reads_from_a_mirror_with_the_login_of_its_server(tiny, network, flags):
    site = network.site("maven.corp.test")
    site.logins = {BASIC}
    parent = "<groupId>acme</groupId><artifactId>parent</artifactId><version>1</version>"
    pom = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
    site.pages["/repo/acme/parent/1/parent-1.pom"] = pom.format(f"{parent}<packaging>pom</packaging>").encode()
    network.connect(tiny)
    toolchains.put_on_path(tiny, "mvn")
    server = f"<servers><server><id>corp</id><username>me</username><password>{TOKEN}</password></server></servers>"
    mirror = f"<mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>{site.url}/repo</url></mirror></mirrors>"
    tiny.write(".m2/settings.xml", f"<settings>{server}{mirror}</settings>")
    tiny.write("project/pom.xml", pom.format(f"<parent>{parent}</parent><artifactId>sample</artifactId>"))
    run(tiny, f"mvn -q validate && {NO_TOKEN}", *flags)
    assert ("GET", "/repo/acme/parent/1/parent-1.pom") in site.logged_in()


@pytest.mark.full
def test_every_harness_s_shell_reads_private_sources_on_loopback(user, harness, network):
    with PrivateSite() as registry, PrivateSite(authority=network.authority) as forge:
        registry.pages["/answer"], forge.logins, forge.git_folder = b"forty-two", {BASIC}, user.home / "server"
        user.git("clone", "--bare", user.repo, forge.git_folder / "lib.git")
        user.env |= {"SSL_CERT_FILE": str(user.write("ca.pem", network.authority.cert_pem.bytes().decode()))}
        user.env["GIT_TOKEN"] = TOKEN
        user.write(".npmrc", f"//127.0.0.1:{registry.port}/:_authToken={TOKEN}\n")
        listed = {"url": f"{forge.url}/lib.git", "username": "me", "tokenVariable": "GIT_TOKEN"}
        configure(user, defaultHarness=harness, gateway={"repositories": [listed]})
        command = f"curl -s {registry.url}/answer && git ls-remote {forge.url}/lib.git && {NO_TOKEN} && echo clean"
        reply = user.ok("run", user.model.script(Shell(command), REPORT))["reply"]
        assert all(word in reply for word in ("forty-two", "HEAD", "clean")), reply


@pytest.mark.full
def test_the_search_finds_a_token_that_is_handed_over(tiny):
    tiny.env["ACME_TOKEN"] = TOKEN
    tiny.write(".npmrc", "//npm.corp.test/:_authToken=${ACME_TOKEN}\n")
    run(tiny, f"if {NO_TOKEN} >/dev/null; then false; fi", "--env=ACME_TOKEN")


@pytest.mark.full
def test_a_login_from_an_unset_variable_is_reported(tiny):
    tiny.write(".npmrc", "//npm.corp.test/:_authToken=${NPM_TOKEN}\n")
    assert "NPM_TOKEN, which is not set" in tiny.cli("run", "hello").stderr
