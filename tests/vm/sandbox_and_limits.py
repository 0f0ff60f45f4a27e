"""Run in the guest, where the cgroup controllers are real."""

import http.server
import os
import threading

from guest import HOME, configure, fleet, shell, status, statuses

HOG = "python3 -c 'import time; x = b\"x\" * ({megabytes} << 20); time.sleep({seconds})'"
HAS_SCOPES = tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 12)


def teardown_function():
    fleet("stop", "--all")


def test_every_promise_holds_but_those_that_need_a_newer_kernel():
    configure()
    [verified] = fleet("permissions", "verify", "builder-restricted")["sandboxes"]
    missing = {promise: found for promise, found in statuses(verified).items() if found != "held"}
    scoped = ["it cannot signal processes outside its unit", "abstract sockets are out of reach"]
    assert missing == ({} if HAS_SCOPES else dict.fromkeys(scoped, "unavailable"))


def test_files_guards_and_a_closed_network():
    configure()
    (HOME / ".ssh").mkdir(exist_ok=True)
    (HOME / ".ssh/key").write_text("secret")
    servers = [http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) for _ in range(2)]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    listed, unlisted = (f"127.0.0.1:{server.server_port}" for server in servers)
    everyone = {"write": "touch new", "git": "git status", "listed": f"curl -f {listed}"}
    trusted = {
        "home": f"touch {HOME}/new",
        "metadata": "touch .git/new",
        "key": f"cat {HOME}/.ssh/key",
        "bus": "XDG_RUNTIME_DIR=/run/user/1000 systemctl --user show-environment",
        "system-bus": "systemctl show",
        "guard": "/usr/bin/git init",
        "unlisted": f"curl -f {unlisted}",
    }
    script = "; ".join(f"{command} >/dev/null && echo {name}" for name, command in (everyone | trusted).items())
    fleet("spawn", "--id=sealed", "--permission-profile=builder-sealed", f"--allow-host={listed}")
    fleet("spawn", "--id=free", "--permission-profile=trusted")
    assert shell("sealed", script) == [*everyone]
    assert shell("free", script) == [*everyone, *trusted]


def test_a_worker_s_own_limits():
    configure(limits={"worker": {"memory": "96M", "tasks": 32, "cpu": 0.5}})
    fleet("spawn", "--id=w1")
    assert shell("w1", HOG.format(megabytes=200, seconds=0) + "; echo $?") == ["137"]
    assert shell("w1", "sh -c 'for n in $(seq 40); do sleep 3 & done' 2>&1 | grep -c 'Cannot fork'") == ["1"]
    stat = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.stat"
    before, after = shell("w1", f"for t in 0.1 4; do timeout $t yes >/dev/null; grep ^throttled_usec {stat}; done")[
        1::2
    ]
    assert int(after) > int(before)
    worker = status("w1")
    assert (worker["state"], [each["kind"] for each in worker["blocked"]]) == ("idle", ["memory", "tasks"])
    assert "limits.worker.memory" in worker["blocked"][0]["hint"]


def test_a_harness_that_is_killed_for_memory_says_so():
    configure(limits={"worker": {"memory": "96M"}})
    fleet("spawn", "--id=w2")
    error = fleet("ask", "w2", "shell head -c 300M /dev/zero", status=1)["error"]
    assert error["code"] == "out_of_memory" and "limits.worker.memory" in error["hint"]


def test_the_fleet_s_limit_holds_over_workers_that_are_each_within_their_own():
    configure(limits={"worker": {"memory": "300M"}, "fleet": {"memory": "300M"}})
    for worker in ("first", "second"):
        fleet("spawn", f"--id={worker}")
    started = f"{HOG.format(megabytes=200, seconds=600)} >/dev/null 2>&1 &"
    shell("first", f"{started} until [ $(ps -o rss= $!) -gt 200000 ]; do sleep 1; done; echo full")
    assert shell("second", HOG.format(megabytes=150, seconds=0) + "; echo $?") == ["0"]
    first, second = status("first"), status("second")
    assert (first["state"], second["blocked"]) == ("idle", [])
    assert "limits.fleet.memory" in first["blocked"][0]["hint"]
