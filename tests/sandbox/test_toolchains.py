"""The user's toolchains at work in a sandbox: real programs, and imitations of some installers' layouts."""

import io
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import toolchains
from tests.support.apis import Say
from tests.support.isolate import PUBLIC_ADDRESS
from tests.support.servers import Site
from tests.support.steps import attempts
from tests.support.user import HARNESS_BIN, TOOLS

SEALED = "--permission-profile=builder-sealed"
PASSWORD = "pa55word-of-mine"


@pytest.fixture
def registry():
    # A closed network reaches this address only through its proxy, as it does a real registry.
    with Site(PUBLIC_ADDRESS) as server:
        yield server


def run(user, command, *flags, **options):
    """Have the tiny agent run a command, which must succeed. Return its output and the spawn's warnings."""
    result = user.ok("run", f"shell timeout 140 sh -c {shlex.quote(command)} 2>&1; echo status $?", *flags, **options)
    assert result["reply"].rstrip().endswith("status 0"), result["reply"]
    return result["reply"], "\n".join(result.get("warnings", []))


def at_terminal(user, *command, cwd=None):
    done = subprocess.run(command, cwd=cwd or user.repo, env=user.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link(user, name, target):
    (user.home / name).parent.mkdir(parents=True, exist_ok=True)
    (user.home / name).symlink_to(target)


def on_path(user, *folders):
    user.env["PATH"] = ":".join([*(str(user.home / folder) for folder in folders), user.env["PATH"]])


def commit(user):
    user.git("add", ".")
    user.git("commit", "-qm", "More")


def test_programs_run_whatever_installed_them_and_find_the_worker_s_home_in_passwd(tiny):
    def program(name, body):
        return tiny.write(name, f"#!/bin/sh\n{body}\n", executable=True)

    own_prefix = '"$(dirname "$(readlink -f "$0")")/.."'
    # Homebrew links each program into its Cellar, and a formula finds another through opt/.
    program("brew/Cellar/jq/1.7/bin/jq", f"cat {tiny.home}/brew/opt/oniguruma/lib/it")
    tiny.write("brew/Cellar/oniguruma/6/lib/it", "homebrew\n")
    link(tiny, "brew/bin/jq", "../Cellar/jq/1.7/bin/jq")
    link(tiny, "brew/opt/oniguruma", "../Cellar/oniguruma/6")
    # SDKMAN has a link to the current version, which a variable names too.
    program(".sdkman/candidates/java/21/bin/java", 'cat "$JAVA_HOME/release"')
    tiny.write(".sdkman/candidates/java/21/release", "sdkman\n")
    link(tiny, ".sdkman/candidates/java/current", "21")
    tiny.env["JAVA_HOME"] = f"{tiny.home}/.sdkman/candidates/java/current"
    # The shims of asdf call asdf, which looks for a version in the folders above.
    program("tools/asdf-data/shims/ruby", 'exec asdf exec ruby "$@"')
    program("go/bin/asdf", 'exec "$ASDF_DATA_DIR/installs/$(tr " " / <../.tool-versions)/bin/$2"')
    program("tools/asdf-data/installs/ruby/3.4/bin/ruby", "echo asdf")
    link(tiny, ".tool-versions", tiny.write("dotfiles/tool-versions", "ruby 3.4"))
    tiny.env["ASDF_DATA_DIR"] = f"{tiny.home}/tools/asdf-data"
    # The shims of Volta are links to one program, which goes by its name.
    program(".volta/bin/volta-shim", 'exec "${VOLTA_HOME:-$HOME/.volta}/tools/image/${0##*/}"')
    program(".volta/tools/image/tsc", "echo volta")
    link(tiny, ".volta/bin/tsc", "volta-shim")
    # A Nix profile is a chain of links into a store, where a wrapper starts a program of another package.
    wrapped = program("store/b-hello/bin/.hello-wrapped", f"cat {own_prefix}/share/it")
    tiny.write("store/b-hello/share/it", "nix\n")
    link(tiny, "store/c-profile/bin/hello", program("store/a-hello/bin/hello", f'exec "{wrapped}" "$@"'))
    link(tiny, ".local/state/nix/profiles/profile-1-link", tiny.home / "store/c-profile")
    link(tiny, ".local/state/nix/profiles/profile", "profile-1-link")
    link(tiny, ".nix-profile", tiny.home / ".local/state/nix/profiles/profile")
    # These were installed by hand.
    program("my apps/v2/bin/unpacked", f"cat {own_prefix}/lib/it")
    tiny.write("my apps/v2/lib/it", "link\n")
    link(tiny, "my apps/current", "v2")
    link(tiny, "bin/unpacked", "../my apps/current/bin/unpacked")
    program("bin/wrapper", 'exec "$HOME/opt/run"')
    program("opt/run", "echo wrapper")
    link(tiny, "bin/key", program(".ssh/key", PASSWORD))
    for name in ("brew/var/db", "dotfiles/private", "my apps/private", "opt/private", ".config/mise/age.txt"):
        tiny.write(name, PASSWORD)
    link(tiny, ".config/mise/config.toml", tiny.write("dotfiles/mise.toml", f'[env]\nAPI_TOKEN = "{PASSWORD}"\n'))

    on_path(tiny, "brew/bin", ".sdkman/candidates/java/current/bin", "tools/asdf-data/shims", "go/bin")
    on_path(tiny, ".volta/bin", ".nix-profile/bin", "bin")
    programs = "jq && java && ruby && tsc && hello && unpacked && wrapper"
    same_home = 'test "$(getent passwd "$(id -u)" | cut -d: -f6)" = "$HOME"'
    leaks = f"grep -Rls --exclude-dir=agent-fleet {PASSWORD} {tiny.home}"
    output, warnings = run(tiny, f'{programs} && {same_home} && test -z "$({leaks})"')
    assert output.split()[:-2] == at_terminal(tiny, "sh", "-c", programs).split()
    hindered = [line.split(" (")[0] for line in warnings.splitlines()[1:]]
    assert hindered == [
        f"  - the keys in {tiny.home}/dotfiles/mise.toml",
        f"  - the program {tiny.home}/.ssh/key, which the permission profile hides",
    ]


def editable_project(user, venv, layout):
    """Make a project, and activate a virtual environment in which the user's checkout is installed as editable."""
    user.write("project/src/shop/__init__.py", "def main():\n    print('in', __file__)\n")
    user.write("project/.gitignore", ".venv\n__pycache__\n")
    commit(user)
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
    [packages] = venv.glob("lib/python*/site-packages")
    (packages / "dependency.py").touch()
    if layout == "path":
        (packages / "_shop.pth").write_text(f"{user.repo}/src\n")
    else:  # This is how setuptools installs a project whose packages are not alone in their folder.
        (packages / "__editable__.shop-1.pth").write_text("import __editable___shop_1_finder")
        (packages / "__editable___shop_1_finder.py").write_text(
            f"import sys, importlib.util\nMAPPING = {{'shop': '{user.repo}/src/shop'}}\nclass Finder:\n"
            "    def find_spec(name, *_):\n"
            "        return name in MAPPING and importlib.util.spec_from_file_location(\n"
            "            name, MAPPING[name] + '/__init__.py') or None\n"
            "sys.meta_path.append(Finder)\n"
        )
    (venv / "bin/shop").write_text(f"#!{venv}/bin/python\nimport dependency, shop\nshop.main()\n")
    (venv / "bin/shop").chmod(0o755)
    user.env["VIRTUAL_ENV"] = str(venv)
    on_path(user, venv / "bin")


@pytest.mark.parametrize(
    ("place", "layout", "profile"),
    [
        ("project/.venv", "path", "builder-restricted"),
        pytest.param("project/.venv", "finder", "trusted", marks=pytest.mark.full),
        pytest.param("venvs/shop", "finder", "builder-restricted", marks=pytest.mark.full),
    ],
)
def test_a_private_workspace_imports_its_own_code_through_the_active_environment(tiny, place, layout, profile):
    editable_project(tiny, tiny.home / place, layout)
    command = """shop && python -c 'import shop; shop.main()' && test -z "$VIRTUAL_ENV" && echo "in $PWD/" """
    output, _ = run(tiny, command, "--worktree", f"--permission-profile={profile}")
    *imported, workspace = output.splitlines()[:3]
    assert all(line.startswith(workspace) for line in imported) and str(tiny.repo) not in output


@pytest.mark.full
def test_uv_makes_an_environment_of_the_workspace_s_own_which_then_takes_precedence(tiny):
    shutil.copy(toolchains.program("uv"), tiny.write("opt/uv/README", "").parent)
    link(tiny, ".local/bin/uv", tiny.home / "opt/uv/uv")
    on_path(tiny, ".local/bin")
    backend = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    project = '[project]\nname = "shop"\nversion = "1"\n[project.scripts]\nshop = "shop:main"\n'
    tiny.write("project/pyproject.toml", project + backend)
    tiny.write("project/src/shop/__init__.py", "def main():\n    print('in', __file__)\n")
    tiny.write("project/.gitignore", ".venv\n__pycache__\n")
    at_terminal(tiny, "uv", "sync")
    commit(tiny)
    tiny.env["VIRTUAL_ENV"] = f"{tiny.repo}/.venv"
    on_path(tiny, "project/.venv/bin")
    command = 'shop | grep "$PWD/src" && uv sync && hash -r && command -v shop | grep "$PWD/.venv" && uv run shop'
    output, _ = run(tiny, command, "--worktree", SEALED)
    assert str(tiny.repo) not in output and "VIRTUAL_ENV" not in output


@pytest.mark.full
def test_an_environment_whose_python_is_hidden_names_the_flag(tiny):
    python = tiny.write("pythons/3/bin/python3", "#!/bin/sh\necho it runs\n", executable=True)
    link(tiny, "project/.venv/bin/python", python)
    on_path(tiny, "project/.venv/bin")
    flag = f"--read {tiny.home}/pythons/3"
    assert flag in run(tiny, "! .venv/bin/python")[1]
    assert run(tiny, "python", *flag.split()) == ("it runs\nstatus 0\n", "")


def serve_maven_repository(registry):
    for folder, _, names in os.walk(toolchains.MAVEN_REPOSITORY):
        for path in filter(Path.exists, (Path(folder, name) for name in names)):
            registry.pages[f"/{path.relative_to(toolchains.MAVEN_REPOSITORY)}"] = path.read_bytes()


def install_like_sdkman(user, name, original):
    """Copy a real program into the home, where the sandbox has to show it."""
    shutil.copytree(original, user.home / f".sdkman/candidates/{name}/1", symlinks=True)
    link(user, f".sdkman/candidates/{name}/current", "1")
    on_path(user, f".sdkman/candidates/{name}/current/bin")
    user.env["JAVA_HOME"] = str(toolchains.JAVA_HOME)
    on_path(user, toolchains.JAVA_HOME / "bin")
    source = """public class Shop { public static void main(String[] words) {
        System.out.println(org.apache.commons.io.FilenameUtils.getBaseName("it is 42.txt")); } }"""
    user.write("project/src/main/java/Shop.java", source)


@pytest.mark.full
def test_maven_builds_from_the_user_s_mirror_without_their_password(tiny, registry):
    serve_maven_repository(registry)
    install_like_sdkman(tiny, "maven", toolchains.program("mvn").resolve().parents[1])
    settings = f"""\ufeff<?xml version="1.0" encoding="UTF-8"?>\r
    <settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><localRepository>{tiny.home}/jars</localRepository>
      <mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>{registry.url}</url></mirror></mirrors>
      <servers><server><id>own</id><username>me</username><password>{PASSWORD}</password></server></servers>
    </settings>"""
    link(tiny, ".m2/settings.xml", tiny.write("dotfiles/settings.xml", settings))
    tiny.write(".sdkman/candidates/maven/1/conf/settings.xml", settings)
    plugins = (("compiler", "3.10.1"), ("resources", "3.3.0"))
    plugin = "<plugin><artifactId>maven-{}-plugin</artifactId><version>{}</version></plugin>"
    pom = f"""<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>b</artifactId>
      <version>1</version><properties><maven.compiler.release>21</maven.compiler.release></properties>
      <dependencies><dependency><groupId>commons-io</groupId><artifactId>commons-io</artifactId>
        <version>debian</version></dependency></dependencies>
      <build><plugins>{"".join(plugin.format(*each) for each in plugins)}</plugins></build></project>"""
    tiny.write("project/pom.xml", pom)
    shop = 'java -cp "target/classes:$HOME/.m2/repository/commons-io/commons-io/debian/*" Shop'
    no_password = f"! grep -s {PASSWORD} ~/.m2/settings.xml ~/.sdkman/candidates/maven/current/conf/settings.xml"
    assert "it is 42" in run(tiny, f"mvn -q -B compile && {shop} && {no_password}", SEALED)[0]
    registry.requests.clear()
    assert "it is 42" in run(tiny, f"rm -r target && mvn -q -B compile && {shop}")[0]
    assert not registry.requests


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], [SEALED]])
def test_gradle_builds_from_the_repository_in_the_user_s_init_script(tiny, registry, flags):
    serve_maven_repository(registry)
    install_like_sdkman(tiny, "gradle", toolchains.program("gradle").resolve().parents[1])
    login = f'credentials {{ username = "me"; password = "{PASSWORD}" }}'
    mirror = f'maven {{ url = "{registry.url}"; allowInsecureProtocol = true\n {login} }}'
    tiny.write(".gradle/init.d/mirror.gradle", f"allprojects {{ repositories {{ {mirror} }} }}")
    tiny.write(".gradle/gradle.properties", f"org.gradle.daemon=false\r\nnexusLogin={PASSWORD}\r\n")
    tiny.write("project/settings.gradle", "")
    build = 'plugins { id "application" }\ndependencies { implementation "commons-io:commons-io:debian" }\n'
    tiny.write("project/build.gradle", f'{build}application {{ mainClass = "Shop" }}')
    no_password = f"! grep -s {PASSWORD} ~/.gradle/gradle.properties ~/.gradle/init.d/*"
    output, warnings = run(tiny, f"gradle run && {no_password}", *flags)
    assert "it is 42" in output and "cache is disabled" not in output
    assert not warnings and not any(headers["authorization"] for *_, headers in registry.requests)


@pytest.mark.full
def test_go_builds_from_the_user_s_proxy_and_then_from_the_cache(tiny, registry):
    module = "example.test/answer"
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(f"{module}@v1.0.0/go.mod", f"module {module}\n")
        archive.writestr(f"{module}@v1.0.0/answer.go", "package answer\nconst It = 42\n")
    pages = {"zip": packed.getvalue(), "mod": f"module {module}\n".encode(), "info": b'{"Version": "v1.0.0"}'}
    registry.pages |= {f"/{module}/@v/v1.0.0.{suffix}": page for suffix, page in pages.items()}
    link(tiny, "bin/go", toolchains.program("go"))
    on_path(tiny, "bin")
    at_terminal(tiny, "go", "env", "-w", f"GOPROXY={registry.url}", "GOSUMDB=off", "CGO_ENABLED=0")
    tiny.write("project/go.mod", f"module shop\ngo 1.22\nrequire {module} v1.0.0\n")
    tiny.write("project/main.go", f'package main\nimport "{module}"\nfunc main() {{ println("it is", answer.It) }}\n')
    assert "it is 42" in run(tiny, "go mod tidy && go run .", SEALED)[0]
    assert "it is 42" in run(tiny, "go run .", "--permission-profile=review-offline")[0]


@pytest.mark.full
@pytest.mark.parametrize("manager", ["npm", "pnpm", "yarn", "bun"])
def test_a_member_of_a_node_workspace_installs_with_the_flag_that_the_spawn_names(tiny, registry, manager):
    registry.add_npm_package("answer", "module.exports = 42")
    if manager != "npm":
        link(tiny, f"bin/{manager}", toolchains.program(manager))
    on_path(tiny, "bin")
    tiny.write(".npmrc", f"registry={registry.url}/\n")
    tiny.env["YARN_REGISTRY"] = registry.url
    tiny.write("project/package.json", {"name": "root", "private": True, "workspaces": ["web"]})
    if manager == "pnpm":
        tiny.write("project/pnpm-workspace.yaml", "packages: [web]\n")
    manifest = {"name": "web", "version": "1.0.0", "dependencies": {"answer": "1"}}
    member = tiny.write("project/web/package.json", manifest)
    flag = f"--write {tiny.repo}"
    assert flag in run(tiny, "true", cwd=member.parent)[1]
    command = f"""{manager} install && node -p '"it is " + require("answer")' && ! test -w ../.git"""
    output, warnings = run(tiny, command, SEALED, *flag.split(), cwd=member.parent)
    assert "it is 42" in output and not warnings


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--worktree"], ["--worktree", "--permission-profile=trusted"]])
def test_a_harness_and_a_guarded_program_start_through_mise_s_shims_in_a_trusted_project(user, flags):
    link(user, ".local/bin/mise", toolchains.program("mise"))
    on_path(user, ".local/bin")
    at_terminal(user, "mise", "link", "node@22", TOOLS / "node")
    user.write("project/mise.toml", '[tools]\nnode = "22"\n[env]\nGREETING = "from mise"\n')
    commit(user)
    at_terminal(user, "mise", "trust")
    at_terminal(user, "mise", "reshim")
    user.env["PATH"] = f"{user.home}/.local/share/mise/shims:{user.home}/.local/bin:{HARNESS_BIN}:/usr/bin:/bin"
    check = "node -p 'process.env.GREETING + process.version' && npm --version"
    result = user.ok("run", "--harness=pi", user.model.script(Say("started")), "--check", check, *flags)
    assert result["reply"] == "started" and result["check"]["output"].startswith("from misev22"), result


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--worktree", SEALED]])
def test_a_harness_that_mise_has_installed_starts_through_its_own_shim(user, flags):
    link(user, ".local/bin/mise", toolchains.program("mise"))
    on_path(user, ".local/bin")
    # This is where `npm install -g` puts a harness when mise provides Node.
    programs = ".local/share/mise/installs/node/22.0.0/bin"
    link(user, f"{programs}/codex", (HARNESS_BIN / "codex").resolve())
    link(user, f"{programs}/node", TOOLS / "node/bin/node")
    user.write("project/mise.toml", '[tools]\nnode = "22.0.0"\n')
    commit(user)
    at_terminal(user, "mise", "trust")
    at_terminal(user, "mise", "reshim")
    user.env["PATH"] = f"{user.home}/.local/share/mise/shims:{user.home}/.local/bin:/usr/bin:/bin"
    assert "codex" in at_terminal(user, "codex", "--version")
    assert user.ok("run", "--harness=codex", user.model.script(Say("started")), *flags)["reply"] == "started"


@pytest.mark.full
def test_pre_commit_builds_a_hook_s_environment_and_runs_the_hook(tiny, registry):
    registry.add_wheels(TOOLS / "wheels")
    link(tiny, ".local/bin/pre-commit", toolchains.program("pre-commit"))
    on_path(tiny, ".local/bin")
    tiny.env |= {"PIP_INDEX_URL": f"{registry.url}/simple", "PIP_TRUSTED_HOST": PUBLIC_ADDRESS}
    hooks = tiny.make_repo("hooks")
    backend = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
    project = '[project]\nname = "greet"\nversion = "1"\n[project.scripts]\ngreet = "greet:main"\n'
    tiny.write("hooks/pyproject.toml", backend + project)
    tiny.write("hooks/greet/__init__.py", "def main():\n    print('it is 42')\n")
    tiny.write(
        "hooks/.pre-commit-hooks.yaml", [{"id": "greet", "name": "greet", "entry": "greet", "language": "python"}]
    )
    tiny.git("add", ".", cwd=hooks)
    tiny.git("commit", "-qm", "Greet", cwd=hooks)
    revision = tiny.git("rev-parse", "HEAD", cwd=hooks).decode().strip()
    repos = [{"repo": str(hooks), "rev": revision, "hooks": [{"id": "greet"}]}]
    tiny.write("project/.pre-commit-config.yaml", {"repos": repos})
    commit(tiny)
    assert "it is 42" in run(tiny, "pre-commit run --all-files --verbose", SEALED, f"--read={hooks}")[0]
    # The next worker finds the hook in the project's cache.
    assert "it is 42" in run(tiny, "pre-commit run --all-files --verbose", "--network=none")[0]


@pytest.mark.full
def test_a_system_laid_out_like_nixos():
    isolate = [sys.executable, "-m", "tests.support.isolate", "--may-mount"]
    command = [*isolate, "python", "-m", "pytest", "-q", "--tb=short", Path(__file__).with_name("like_nixos.py")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.full
def test_a_path_that_needs_too_many_mounts_names_the_folder_to_grant(tiny):
    for number in range(200):
        link(tiny, f"bin/tool{number}", tiny.write(f"opt/{number}/bin/tool", "#!/bin/sh\n", executable=True))
    on_path(tiny, "bin")
    every_tool = "for n in $(seq 0 199); do tool$n || exit; done"
    assert not run(tiny, every_tool)[1]
    for number in range(200):
        tiny.write(f"opt/{number}/private", "")
    flag = f"--read {tiny.home}/opt"
    assert f"{flag}," in run(tiny, f"! test -e {tiny.home}/opt/0/private")[1]
    assert not run(tiny, every_tool, *flag.split())[1]


MEMBERS = {
    "cargo build": {
        "Cargo.toml": '[workspace]\nmembers = ["web"]\nresolver = "2"\n',
        "web/Cargo.toml": '[package]\nname = "web"\nedition = "2021"\n',
        "web/src/lib.rs": "",
    },
    "uv sync": {
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["web"]\n',
        "web/pyproject.toml": '[project]\nname = "web"\nversion = "1"\n',
    },
    "go work edit -go=1.23 && grep 1.23 ../go.work": {
        "go.work": "go 1.22\nuse ./web\n",
        "web/go.mod": "module web\ngo 1.22\n",
    },
}


@pytest.mark.full
@pytest.mark.parametrize("command", MEMBERS)
def test_a_member_of_another_kind_of_workspace_needs_the_flag_and_works_with_it(tiny, command):
    toolchains.put_on_path(tiny, command.split()[0])
    for name, text in MEMBERS[command].items():
        tiny.write(f"project/{name}", text)
    flag = f"--write {tiny.repo}"
    assert flag in run(tiny, f"! ({command})", cwd=tiny.repo / "web")[1]
    assert not run(tiny, command, *flag.split(), cwd=tiny.repo / "web")[1]


@pytest.mark.full
def test_versions_above_the_project_apply_in_the_checkout_and_are_named_for_a_private_workspace(tiny):
    toolchains.put_on_path(tiny, "mise")
    project = tiny.make_repo("work/shop")
    above = tiny.write(
        "work/mise.toml", f'[env]\nGREETING = "from above"\nAUTH_VERSION = "1.22.333-rc1"\nAPI_TOKEN = "{PASSWORD}"\n'
    )
    tiny.write("work/shop/.python-version", "3.11")
    at_terminal(tiny, "mise", "trust", above)
    output, warnings = run(tiny, "mise env", cwd=project)
    assert "from above" in output and "1.22.333" in output and PASSWORD not in output
    assert f"the keys in {above}" in warnings
    warnings = run(tiny, "true", "--worktree", cwd=project)[1]
    assert f"settings in {above}" in warnings and "settings in .python-version" in warnings


def test_maven_s_and_gradle_s_logins_reach_only_a_worker_that_is_granted_them(tiny):
    login = f"<settings><servers><server><password>{PASSWORD}</password></server></servers></settings>"
    link(tiny, ".m2/settings.xml", tiny.write("dotfiles/settings.xml", login))
    tiny.write(".m2/repository/mine.jar", "")
    tiny.write(".gradle/gradle.properties", f"nexusPassword={PASSWORD}\n")
    commands = {
        "maven": f"grep {PASSWORD} ~/.m2/settings.xml",
        "dotfiles": f"grep {PASSWORD} {tiny.home}/dotfiles/settings.xml",
        "gradle": f"grep {PASSWORD} ~/.gradle/gradle.properties",
        "jars": "test -e ~/.m2/repository/mine.jar",
    }
    assert attempts(tiny, commands, "--read=~/dotfiles") == set()
    flags = ["--read=~/.m2/settings.xml", "--write=~/.m2/repository", "--read=~/.gradle"]
    assert attempts(tiny, commands, *flags) == {*commands}


@pytest.mark.full
def test_a_closed_network_s_proxy_tells_a_client_not_to_send_a_second_request(tiny, registry):
    twice = f"curl -sSi --max-time 30 -H 'Expect: 100-continue' -d x {registry.url}/1 {registry.url}/2"
    output, _ = run(tiny, twice, SEALED, f"--allow-host={PUBLIC_ADDRESS}")
    assert output.count("100 Continue") == output.count("Connection: close") == output.count("got x") == 2


def test_a_script_that_names_a_tool_s_home_leaves_the_worker_s_own_writable(tiny):
    for name in (".cargo/bin/cargo", "go/bin/gopls", ".local/bin/app"):
        tiny.write(name, "#!/bin/sh\n", executable=True)
    variables = 'CARGO_HOME="$HOME/.cargo" GOPATH=~/go INSTALL_ROOT=~/.local PATH=~/go/bin:$PATH'
    tiny.write("bin/set-up", f"#!/bin/sh\nexport {variables}\n", executable=True)
    on_path(tiny, "bin", "go/bin")
    run(tiny, "mkdir -p ~/.cargo/registry/new ~/go/pkg ~/go/bin/new ~/.local/share/new")


@pytest.mark.full
def test_a_profile_s_readable_path_grants_a_login_unless_a_worker_s_link_leads_there(tiny):
    key = tiny.write(".config/mise/age.txt", PASSWORD)
    tiny.write(".gradle/gradle.properties", f"nexusPassword={PASSWORD}\n")
    link(tiny, "project/data", key)
    readable = ["~/project/data", "~/.gradle/gradle.properties"]
    tiny.write(".config/agent-fleet/permissions/mine.yaml", {"readablePaths": readable})
    commands = {"key": f"grep {PASSWORD} {key}", "gradle": f"grep {PASSWORD} ~/.gradle/gradle.properties"}
    assert attempts(tiny, commands, "--permission-profile=mine") == {"gradle"}
