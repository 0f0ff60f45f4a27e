"""Real projects go from `init` to passing tests in a private workspace, with real dependencies from a mirror."""

import shutil
import subprocess

import pytest

from tests.support import mirrors, toolchains
from tests.support.apis import Shell
from tests.support.projects import add_files
from tests.support.servers import Site
from tests.support.steps import REPORT
from tests.support.user import TOOLS

pytestmark = pytest.mark.full

PYTHON_FILES = {
    ".gitignore": ".venv\n__pycache__\n.pytest_cache\n",
    "releases/__init__.py": "from packaging.version import Version\n\n\ndef latest(names):\n"
    "    return max(names, key=Version)\n",
    "tests/test_latest.py": "from releases import latest\n\n\ndef test_latest():\n"
    "    assert latest(['1.9', '1.10']) == '1.10'\n",
}
PROJECT_TABLE = (
    '[project]\nname = "releases"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["packaging"]\n'
)
TYPESCRIPT_FILES = {
    ".gitignore": "node_modules\ndist\n",
    "package.json": {
        "name": "durations",
        "version": "1.0.0",
        "scripts": {"build": "tsc", "test": "node --test test/*.js"},
        "dependencies": {"ms": "2.1.3"},
        "devDependencies": {"typescript": "5.9.3"},
    },
    "tsconfig.json": {"compilerOptions": {"outDir": "dist", "strict": True, "module": "node16"}, "include": ["src"]},
    "src/ms.d.ts": 'declare module "ms" { function ms(text: string): number; export = ms }\n',
    "src/index.ts": 'import ms = require("ms");\nexport const seconds = (text: string): number => ms(text) / 1000;\n',
    "test/seconds.js": 'require("node:test")("minutes", () =>\n'
    '  require("node:assert").equal(require("../dist").seconds("2m"), 120));\n',
}
GO_FILES = {
    "go.mod": "module example.invalid/words\n\ngo 1.21\n\nrequire github.com/google/go-cmp v0.5.9\n",
    "words.go": 'package words\n\nimport "strings"\n\n'
    "func Split(text string) []string { return strings.Fields(text) }\n",
    "words_test.go": 'package words\n\nimport (\n\t"testing"\n\n\t"github.com/google/go-cmp/cmp"\n)\n\n'
    'func TestSplit(t *testing.T) {\n\tif d := cmp.Diff([]string{"a", "b"}, Split(" a b")); d != "" {\n'
    "\t\tt.Fatal(d)\n\t}\n}\n",
}


@pytest.fixture
def mirror():
    with Site() as server:
        yield server


def lock(user, command):
    """Have a package manager write its lock file, as the project's authors did, and commit that."""
    done = subprocess.run(command, shell=True, cwd=user.repo, env=user.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    user.git("clean", "-qfdX")
    add_files(user, {})


def from_init_to_landing(user, mirror, toolchain, *, passed, breaks):
    """Take the proposal as it is. `passed` is what the tests print, and the command `breaks` makes them fail."""
    mirror.requests.clear()
    proposal = user.ok("init", "--execute")
    assert [each["name"] for each in proposal["toolchains"]] == [toolchain] and proposal["warnings"] == []
    add_files(user, {})
    outcomes = user.ok("doctor", "--project")["checks"]
    assert {each["status"] for each in outcomes} == {"ok"}, outcomes
    checks = [each["name"].split("`")[1] for each in outcomes if each["name"].startswith("check")]
    assert checks and mirror.requests

    task = user.model.script(Shell(f"({' && '.join(checks)}) 2>&1 && echo Notes >NOTES"), REPORT)
    user.ok("spawn", "--harness=claude", "--worktree", "--id=one", task)
    [worker] = user.ok("wait", "one")["workers"]
    assert passed in worker["reply"] and worker["permissionProfile"] == "builder-restricted"
    user.ok("land", "one", "--mode=direct")
    assert user.git("show", "--format=", "--name-only").split() == [b"NOTES"]

    user.ok("ask", "one", user.model.script(Shell(breaks), REPORT))
    assert user.fails("land", "one", "--mode=direct")["error"]["code"] == "check_failed"


def python_project(user, mirror, toolchain):
    breaks = "sed -i 's/, key=Version//' releases/__init__.py"
    from_init_to_landing(user, mirror, toolchain, passed="1 passed", breaks=breaks)


def test_python_with_uv(user, mirror):
    mirror.add_wheels(TOOLS / "wheels")
    toolchains.put_on_path(user, "uv")
    user.write(".config/uv/uv.toml", f'index-url = "{mirror.url}/simple"\n')
    tests = '[dependency-groups]\ntest = ["pytest"]\n[tool.uv]\nenvironments = ["sys_platform == \'linux\'"]\n'
    add_files(user, {**PYTHON_FILES, "pyproject.toml": PROJECT_TABLE + tests})
    lock(user, "uv lock")
    python_project(user, mirror, "uv")


def test_python_with_pip(user, mirror):
    mirror.add_wheels(TOOLS / "wheels")
    toolchains.put_on_path(user, "uv")  # The Python in that folder can make an environment.
    user.write(".config/pip/pip.conf", f"[global]\nindex-url = {mirror.url}/simple\n")
    add_files(user, {**PYTHON_FILES, "requirements.txt": "packaging\n", "requirements-dev.txt": "pytest>=8\n"})
    python_project(user, mirror, "pip")


def test_python_with_poetry(user, mirror):
    mirror.add_wheels(TOOLS / "wheels")
    toolchains.put_on_path(user, "poetry")
    source = f'[[tool.poetry.source]]\nname = "mirror"\nurl = "{mirror.url}/simple"\n'
    tests = '[tool.poetry.group.dev.dependencies]\npytest = {version = "*", platform = "linux"}\n'
    add_files(user, {**PYTHON_FILES, "pyproject.toml": PROJECT_TABLE + source + tests})
    lock(user, "poetry lock")
    python_project(user, mirror, "Poetry")


@pytest.mark.parametrize("toolchain", ["npm", "pnpm", "Yarn", "Bun"])
def test_typescript(user, mirror, toolchain):
    mirrors.add_npm_tarballs(mirror, TOOLS / "npm-mirror")
    toolchains.put_on_path(user, "yarn", "bun")
    user.write(".npmrc", f"registry={mirror.url}/\naudit=false\nupdate-notifier=false\n")
    user.write(".yarnrc", f'registry "{mirror.url}"\n')
    add_files(user, TYPESCRIPT_FILES)
    lock(user, f"{toolchain.lower()} install")
    from_init_to_landing(user, mirror, toolchain, passed="pass 1", breaks="sed -i s/1000/100/ src/index.ts")


def test_go(user, mirror):
    mirrors.add_go_module(mirror, "github.com/google/go-cmp", "v0.5.9")
    toolchains.put_on_path(user, "go")
    user.write(".config/go/env", f"GOPROXY={mirror.url}\nGOSUMDB=off\nGOFLAGS=-modcacherw\n")
    add_files(user, GO_FILES)
    lock(user, "go mod tidy")
    shutil.rmtree(user.home / "go")
    breaks = "sed -i 's/Fields(text)/Split(text, \" \")/' words.go"
    from_init_to_landing(user, mirror, "Go", passed="ok  \texample.invalid/words", breaks=breaks)


def test_rust(user, mirror):
    mirror.add_crate("answer", "pub const IT: u8 = 42;")
    toolchains.put_on_path(user, "cargo")
    sources = f'[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+{mirror.url}/index/"\n'
    user.write(".cargo/config.toml", sources)
    files = {
        ".gitignore": "target\n",
        "Cargo.toml": '[package]\nname = "sample"\nedition = "2021"\n[dependencies]\nanswer = "1"\n',
        "src/lib.rs": "#[test]\nfn it_is_known() { assert_eq!(answer::IT, 42) }\n",
    }
    add_files(user, files)
    lock(user, "cargo generate-lockfile")
    from_init_to_landing(user, mirror, "Cargo", passed="1 passed", breaks="sed -i s/42/41/ src/lib.rs")
