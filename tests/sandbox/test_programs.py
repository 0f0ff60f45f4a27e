"""What is shown so that a program runs, by the layouts that installers make. No sandbox is started."""

import os
import subprocess
from pathlib import Path

import pytest

from fleet.sandbox import elf, monorepos
from fleet.sandbox.programs import ProgramFinder
from fleet.sandbox.search_path import search_path
from fleet.sandbox.toolchains import Toolchains


class Home:
    def __init__(self, path):
        self.path = path

    def write(self, name, text="#!/bin/sh\n", mode=0o755):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def link(self, name, target):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).symlink_to(target)

    def shown(self, *folders, writable=(), **paths):
        """Return the names of the paths that are shown for these folders of the PATH."""
        self.finder = ProgramFinder("/usr/bin:/bin", self.path, [self.path / name for name in writable], **paths)
        for folder in folders:
            self.finder.add_folder(str(self.path / folder))
        return {str(path.relative_to(self.path)) for path in self.finder.shown.needed() if self.path in path.parents}


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


def test_a_link_shows_its_program_s_prefix_under_each_name_and_nothing_else_there(home):
    for name in ("bin/tool", "lib/libtool.so", "share/data", "notes.txt", ".env"):
        home.write(f"opt/v2/{name}")
    home.link("opt/current", "v2")
    home.link("bin/tool", "../opt/current/bin/tool")
    parts = {f"opt/{version}/{part}" for version in ("current", "v2") for part in ("bin", "lib", "share")}
    assert home.shown("bin") == {"bin", *parts}


def test_a_link_into_dotfiles_shows_the_script_and_its_imports_alone(home):
    home.write("dotfiles/tool", "#!/usr/bin/python3\nimport os, helper\nfrom package.part import x\nimport keys\n")
    for name in ("helper.py", "package/__init__.py", "unrelated.py", "private"):
        home.write(f"dotfiles/{name}", "x = 1\n", 0o644)
    home.write("dotfiles/keys.py", 'API_KEY = "sk-0123456789"\n', 0o644)
    home.link("bin/tool", home.path / "dotfiles/tool")
    assert home.shown("bin") == {"bin", "dotfiles/tool", "dotfiles/helper.py", "dotfiles/package"}


def test_a_long_chain_of_imports_is_followed_to_its_end(home):
    home.link("bin/tool", home.write("scripts/tool", "#!/usr/bin/env node\nrequire('./0')"))
    for number in range(400):
        home.write(f"scripts/{number}.js", f"import x from './{number + 1}.js'", 0o644)
    home.write("scripts/private.js")
    shown = home.shown("bin")
    assert "scripts/399.js" in shown and not {"scripts", "scripts/private.js"} & shown


def test_links_to_data_to_folders_and_to_nothing_are_passed_over(home):
    home.link("bin/letter", home.write("documents/letter", "private", 0o644))
    for name, target in {"folder": "../documents", "home": "..", "loop": "loop", "gone": "../gone"}.items():
        home.link(f"bin/{name}", target)
    os.mkfifo(home.path / "bin/pipe", 0o755)
    home.write(".config/app/token")
    home.link("lib", ".config")
    home.write("share/private")
    home.write(".local/bin/app")
    home.write(".local/share/app/key")
    assert home.shown("bin", ".local/bin", ".", ".config") == {"bin", ".local/bin"}


@pytest.mark.parametrize(
    "body",
    [
        'exec "$HOME/apps/x/run.js" "$@"',
        "exec node ~/apps/x/run.js",
        'APP="${X_DIR:-$HOME/apps/x}"\nexec node "$APP/run.js"',
        'exec node "$(dirname "$(readlink -f "$0")")/../apps/x/run.js"',
        'here=$(cd "$(dirname "$0")" && pwd)\nexec node "${here}/../apps/x/run.js"',
        'cd "$HOME/apps/x" && exec node run.js',
        'exec node "${0%/*}/../apps/x/run.js"\r',
    ],
)
def test_a_wrapper_shows_the_code_that_it_runs_and_not_its_keys_or_data(home, body):
    home.write("apps/x/run.js", "", 0o644)
    home.write("apps/x/data.json", "{}")
    home.write("apps/other/bin/old")
    home.write(".token", "t0ken")
    home.write("keys.sh", "export API_TOKEN=0123456789abc\n")
    preamble = ". ~/keys.sh; cat ~/.token ~/apps/x/data.json; ls ~/apps/other\n# exec ~/apps/other/bin/old"
    home.write("bin/x", f"#!/usr/bin/env bash\n{preamble}\n{body}\n")
    assert home.shown("bin") == {"bin", "apps/x/run.js"}


def test_a_compiled_program_s_runpath_is_followed_from_library_to_library(home):
    def build(name, source, *flags):
        output = home.write(name)
        subprocess.run(["gcc", "-xc", "-", "-o", output, *flags], input=source, text=True, check=True)

    build("deep/lib/libtwo.so", "int two(void) { return 2; }", "-shared")
    two = [f"-L{home.path}/deep/lib", "-ltwo", f"-Wl,-rpath,{home.path}/deep/lib"]
    build("checkout/libone.so", "int two(void); int one(void) { return two(); }", "-shared", *two)
    one = [f"-L{home.path}/checkout", "-lone", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../checkout"]
    build("bin/tool", "int one(void); int main(void) { return one(); }", *one)
    home.write("checkout/private")
    assert home.shown("bin") == {"bin", "checkout/libone.so", "deep/lib"}

    whole = (home.path / "bin/tool").read_bytes()
    for size in range(4, len(whole), 499):
        (home.path / "cut").write_bytes(whole[:size])
        with (home.path / "cut").open("rb") as cut:
            assert set(elf.linkage(cut.fileno()).libraries) <= {"", "libone.so", "libc.so.6"}


def test_homebrew_is_shown_without_its_services_data(home):
    home.write("brew/Cellar/jq/1.7/bin/jq")
    home.write("brew/var/postgresql/data")
    home.write("brew/etc/redis.conf")
    home.write("brew/etc/openssl@3/cert.pem")
    home.link("brew/bin/jq", "../Cellar/jq/1.7/bin/jq")
    home.link("brew/opt/jq", "../Cellar/jq/1.7")
    expected = {"brew/bin", "brew/Cellar", "brew/opt", "brew/etc/openssl@3"}
    assert home.shown("brew/bin") == expected
    # A formula that is not linked goes on the PATH by itself, and still needs the libraries of the others.
    assert home.shown("brew/opt/jq/bin") == expected


def test_a_linked_npm_package_and_an_editable_tool_are_shown_without_the_rest_of_their_checkouts(home):
    for name in (
        "js/package.json",
        "js/cli.js",
        "js/node_modules/a/index.js",
        "js/.env",
        "py/tool/__init__.py",
        "py/.env",
    ):
        home.write(f"src/{name}", "#!/usr/bin/env node\n")
    home.link("npm/lib/node_modules/js", home.path / "src/js")
    home.link("npm/bin/js", "../lib/node_modules/js/cli.js")
    home.write("venv/pyvenv.cfg")
    home.write("venv/lib/python3.11/site-packages/tool.pth", f"{home.path}/src/py\n")
    home.link("venv/bin/python", home.write("python/bin/python3"))
    in_checkouts = {"src/js/package.json", "src/js/cli.js", "src/js/node_modules", "src/py/tool"}
    assert home.shown("npm/bin", "venv/bin") == {"npm", "venv", "python/bin", *in_checkouts}


def test_nothing_that_a_worker_may_have_written_shows_more(home):
    private = home.write("private/bin/tool")
    home.link("project/bin/link", private)
    home.write("project/bin/wrapper", f"#!{private}\n")
    home.link("project/lib", home.path / "private")
    home.link("project/elsewhere", private.parent)
    home.write("project/pyvenv.cfg")
    home.write("project/.venv/pyvenv.cfg")
    home.write("project/.venv/bin/python")
    home.write("project/.venv/lib/python3/site-packages/a.pth", f"{home.write('src/a.py').parent}\n")
    home.link("bin/mine", home.path / "project/bin/link")
    folders = ["project/bin", "project/elsewhere", "project/.venv/bin", "bin"]
    assert home.shown(*folders, writable=["project"]) == {"bin", "project/bin", "project/.venv"}
    assert home.path / "project/bin/link" in home.finder.refused_programs()


def test_the_path_is_resolved_and_keeps_entries_that_a_shell_expands(home):
    home.link("current", home.write("v2/tool").parent)
    project = home.path / "project"
    path = search_path("node_modules/.bin:~/current::../up:/usr/bin", project, home.path)
    assert path == f"{home.path}/v2:/usr/bin:{project}/node_modules/.bin"


def test_mise_trusts_in_a_workspace_only_what_the_user_has_trusted(home):
    def trusted(project, **env):
        variables = Toolchains(home.path, env).trust_variables(home.path / project, Path("/copy"))
        return variables.get("MISE_TRUSTED_CONFIG_PATHS")

    home.link("state/mise/trusted-configs/api-1234", home.path / "shop/api")
    home.write(".config/mise/config.toml", '\ufeff[settings]\r\ntrusted_config_paths = ["~/work"]\r\n')
    assert trusted("shop", XDG_STATE_HOME=f"{home.path}/state") == "/copy/api"
    assert trusted("work/site") == f"{home.path}/work:/copy"
    assert trusted("stranger", XDG_STATE_HOME=f"{home.path}/state") is None


@pytest.mark.parametrize(
    ("root", "text", "member", "manager"),
    [
        ("package.json", '\ufeff{"workspaces": ["apps/*"]}', "package.json", "npm"),
        ("pnpm-workspace.yaml", "packages:\n  - apps/*", "package.json", "pnpm"),
        ("Cargo.toml", "[workspace]\r\nmembers = []", "Cargo.toml", "Cargo"),
        ("pyproject.toml", "[tool.uv.workspace]", "pyproject.toml", "uv"),
        ("go.work", "use ./apps/web", "go.mod", "Go"),
        ("settings.gradle.kts", 'include("web")', "build.gradle.kts", "Gradle"),
    ],
)
def test_a_member_of_a_package_manager_s_workspace_is_told_the_flag(home, root, text, member, manager):
    def warnings(folder, *writable):
        return list(monorepos.unwritable_roots(home.path / folder, home.path, [home.path / folder, *writable]))

    home.write(f"apps/web/{member}", "")
    assert warnings("apps/web") == []
    home.write(root, text)
    [warning] = warnings("apps/web/src")
    assert manager in warning and f"--write {home.path}" in warning
    assert warnings("apps/web", home.path) == warnings("docs") == warnings(".") == []


@pytest.mark.parametrize(
    "line",
    [
        "export GH_PAT=ghp_0123456789",
        "DB_PASS='p@ss!w0rd'",
        "export STRIPE=sk_live_0123456789abcdefghij",
        'curl -H "Authorization: Bearer abcdefgh" localhost',
        "# padding\n" * 2000 + "export API_KEY=0123456789",
    ],
    ids=range(5),
)
@pytest.mark.parametrize("name", ["work.sh", ".bashrc"])
def test_a_script_that_a_wrapper_reads_its_keys_from_stays_hidden(home, name, line):
    home.write(name, f"#!/bin/bash\n{line}\n", 0o644)
    home.write("helpers.sh", 'TOKEN="$(cat "$1")"\nKEY_FILE=/etc/app/key\nAUTHOR=somebody\nbypass=whenever\n')
    home.write("bin/tool", f"#!/bin/sh\n. ~/{name}\n. ~/helpers.sh\n")
    assert home.shown("bin") == {"bin", "helpers.sh"}


def test_a_script_in_another_project_does_not_show_that_project(home):
    for name in ("package.json", "src/private.js", "config.js", "scripts/deploy.sh"):
        home.write(f"client/{name}")
    for name in ("autoload.php", "bin/console", ".env"):
        home.write(f"site/{name}")
    home.write("bin/tool", "#!/bin/sh\n~/client/scripts/deploy.sh\n~/site/bin/console\n")
    assert home.shown("bin") == {"bin", "client/scripts/deploy.sh", "site/bin"}


def test_a_link_or_a_path_file_beside_a_program_does_not_show_a_private_folder(home):
    home.write("documents/letter")
    home.write("src/client/private")
    home.write("clone/bin/tool", f"#!/bin/sh\nDATA_PATH={home.path}/clone/lib\n")
    home.link("clone/lib", "../documents")
    home.write("venv/pyvenv.cfg")
    home.write("venv/bin/tool")
    home.write("venv/lib/python3/site-packages/a.pth", f"{home.path}/src\n")
    assert home.shown("clone/bin", "venv/bin") == {"clone/bin", "venv"}


def test_a_search_path_that_names_a_checkout_shows_only_its_code(home):
    for name in ("shop/shop/__init__.py", "shop/main.py", "shop/libfast.so.1", "shop/.env", "shop/data/customers"):
        home.write(name)
    for name in ("target/six-1.dist-info/RECORD", "opt/lib/data"):
        home.write(name)
    finder = ProgramFinder("", home.path)
    for folder in ("shop", "target", "opt/lib"):
        finder.add_library_folder(str(home.path / folder))
    shown = {str(path.relative_to(home.path)) for path in finder.shown.needed()}
    assert shown == {"shop/shop", "shop/main.py", "shop/libfast.so.1", "target", "opt/lib"}


@pytest.mark.parametrize(
    "script",
    [
        "#!/bin/sh\nPYTHONPATH=$HOME/src/tool exec python3 -m app",
        '#!/bin/sh\nexport PYTHONPATH="$HOME/src/tool:$PYTHONPATH"\nexec python3 -m app',
        "#!/bin/sh\ncd ~/src/tool || exit\nexec python3 -m app",
        "#!/usr/bin/python3\nimport os, sys; sys.path.insert(0, os.path.expanduser('~/src/tool'))",
        '#!/usr/bin/python3\nsys.path.append(str(Path.home() / "src" / "tool"))',
        '#!/usr/bin/python3\nsys.path.append(os.path.join(os.environ["HOME"], "src/tool"))',
        '#!/usr/bin/python3\nROOT = Path(__file__).resolve().parent.parent\nsys.path.insert(0, str(ROOT / "src/tool"))',
        '#!/usr/bin/python3\nsite.addsitedir(os.path.join(os.path.dirname(__file__), "..", "src", "tool"))',
        '#!/usr/bin/perl\nuse lib "$ENV{HOME}/src/tool";',
        '#!/usr/bin/perl\nuse FindBin; use lib "$FindBin::RealBin/../src/tool";',
        '#!/usr/bin/ruby\n$LOAD_PATH.unshift File.expand_path("../src/tool", __dir__)',
    ],
    ids=range(11),
)
def test_a_folder_that_a_script_imports_from_shows_only_its_code(home, script):
    code = {"app": "app/__main__.py", "helper.py": "helper.py", "Helper.pm": "Helper.pm", "helper.rb": "helper.rb"}
    for name in (*code.values(), ".env", "data/customers"):
        home.write(f"src/tool/{name}", "", 0o644)
    home.write("bin/tool", script)
    assert home.shown("bin") == {"bin", *(f"src/tool/{name}" for name in code)}


def test_a_version_manager_is_known_by_its_layout(home):
    for name in ("bin/terraform", "libexec/exec", "version", "versions/1.5/terraform", "notes"):
        home.write(f".tfenv/{name}")
    for name in ("bin/migrate", "versions/private"):
        home.write(f"client/{name}")
    parts = {f".tfenv/{name}" for name in ("bin", "libexec", "version", "versions")}
    assert home.shown(".tfenv/bin", "client/bin") == {"client/bin", *parts}


def test_many_paths_are_not_merged_into_a_folder_that_the_sandbox_covers(home):
    folders = [".harness/local", *(f"tools/{number}" for number in range(40))]
    for folder in folders:
        home.write(f"{folder}/run")
    assert home.shown(*folders, covered=[home.path / ".harness"]) == {".harness/local", "tools"}


@pytest.mark.parametrize("text", ["export ANY_NAME=hunter\n", "\ufeff# Mine\r\nDB_PASS=x\r\nlog() { :; }\r\n"])
def test_a_script_that_is_withheld_is_recorded_and_is_followed_once_it_is_granted(home, text):
    settings = home.write("env.sh", f"{text}TOOL=~/opt/run\n", 0o644)
    home.write("opt/run")
    wrapper = home.write("bin/tool", '#!/bin/sh\n. ~/env.sh\n"$TOOL"\n')
    assert home.shown("bin") == {"bin"} and home.finder.withheld == {str(settings): str(wrapper)}
    assert home.shown("bin", readable=[settings]) == {"bin", "env.sh", "opt/run"} and not home.finder.withheld
