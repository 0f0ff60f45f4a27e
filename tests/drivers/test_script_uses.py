"""The rules for what a guard's script reads, writes and protects, and for what it may be given. No harness starts."""

from pathlib import Path

import pytest

from fleet.drivers import guard_data
from fleet.drivers.code_uses import code_uses
from fleet.drivers.shell_uses import shell_uses

ENV = {"HOME": "~"}


def described(uses):
    found = ((path, use) for path, kinds in uses.paths.items() for use in kinds if path.startswith("~/"))
    return ", ".join(sorted(f"{use.value} {path[2:]}" for path, use in found))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cd ~/t && grep -qf list; cat <<END\na -> b\n$HOME/x\nEND", "compares x, reads t/list"),
        ('P="\n$HOME/a\n$HOME/b\n"; grep -qF "$P"; [[ a > ~/a ]]', "compares a, compares b"),
        ('grep -qF "$HOME/prod" && grep -q -f "${HOME}/a b"', "compares prod, reads a b"),
        ("grep -E '~/literal' \"~/quoted\" ~/list # cat ~/comment", "reads list"),
        (
            'F="${RULES:-${XDG_CONFIG_HOME:-$HOME/.config}/g/r}"\nwhile read -r p; do :; done < "$F"',
            "reads .config/g/r",
        ),
        ('words="$(jq -r --arg a ~/x ".[]" "$HOME/r.json")"', "compares x, reads r.json"),
        ('P=(\n "$HOME/a"\n ~/b\n)\nfor p in "${P[@]}"; do [[ $i == *"$p"* || $x ]]; done', "compares a, compares b"),
        ('case "$f" in\n "$HOME"/a/*|"$HOME/b") exit 2;;\nesac', "compares a, compares b"),
        (
            'D="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"; . "$D/lib"; date >>"$D/log"',
            "reads h/lib, runs h/lib, writes h/log",
        ),
        ('L=~/logs/$(date +%F).log; mkdir -p "$(dirname "$L")"; echo | tee -a "$L" 2>&1', "makes folder logs"),
        (
            'for f in ~/d/*.sh; do bash "$f"; done; [ -f ~/strict ]; check ~/x',
            "probes strict, reads d/*.sh, runs d/*.sh, unclear x",
        ),
    ],
)
def test_a_shell_script_s_uses(text, expected):
    assert described(shell_uses(text, "~/h", ENV)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('D: Path = Path.home() / ".c"\nwith open(D / "r.json") as f: pass', "reads .c/r.json"),
        ("p = os.path.join(\n  os.environ['HOME'],\n  'a', 'b',\n)\nopen(p, 'a')  # it's a log", "writes a/b"),
        ('open(f"{Path.home()}/logs/{day}.log", mode="w")', "makes folder logs"),
        ('Path(os.getenv("R", "~/r")).expanduser().read_text()', "reads r"),
        ('(Path(__file__).parent / "log").open("a")', "writes h/log"),
        ('KEPT = [Path.home() / "a", os.path.expanduser("~/b")]', "compares a, compares b"),
        ('if "~/text" in command: pass', ""),
        (
            "const f = join(homedir(), '.pi', 'r.json'); if (existsSync(f)) readFileSync(f)",
            "probes .pi/r.json, reads .pi/r.json",
        ),
        ("await Bun.file(`${process.env.HOME}/r`).json()", "reads r"),
        ('if (p.startsWith(path.join(require("os").homedir(), "prod"))) refuse();', "compares prod"),
    ],
)
def test_a_program_s_uses(text, expected):
    assert described(code_uses(text, "~/h/guard", ENV)) == expected


def test_only_the_variables_that_a_script_does_not_set_come_from_its_environment():
    assert shell_uses("A=1; B=${B:-$C}; read -r D; echo \"$A $D\" '$E'", ".", {}).variables == {"B", "C"}
    text = 'os.environ.get("A"); "B" in os.environ; process.env.C; process.env["D"]'
    assert code_uses(text, ".", {}).variables == {"A", "B", "C", "D"}


@pytest.mark.parametrize(
    ("name", "is_private"),
    [
        (".claude/blocklist.txt", False),
        (".config/guard/secret-patterns.json", False),
        ("projects/guard/words.txt", False),
        (".claude/.credentials.json", True),
        (".claude/projects/app/notes.md", True),
        (".codex/history.jsonl", True),
        (".config/ntfy/token", True),
        (".config/notify.env", True),
    ],
)
def test_credentials_and_transcripts_are_known_by_name(name, is_private):
    assert guard_data.has_private_name(Path("/home/me", name), Path("/home/me")) == is_private


def test_a_pattern_for_a_secret_is_not_a_secret():
    assert not guard_data.holds_secret('SECRET_PATTERN="AKIA[0-9A-Z]{16}"\nTOKEN_FILE="token_cache_v2.json"\nrm -rf')
    assert all(map(guard_data.holds_secret, ["password=hunter2", "ghp_abcdefghijklmnopqrstuvwxyz0123456789"]))
    assert not guard_data.is_secret_variable("BLOCK_SECRETS", "1")
    assert guard_data.is_secret_variable("NOTIFY", "https://ntfy.example/my-topic")
