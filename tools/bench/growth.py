"""Measures what each operation costs as the fleet grows. Each size adds tiny agents or records to the one before."""

import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

from fleet.client import Client
from fleet.model.inbox import InboxItem
from fleet.model.worker import Conversation
from fleet.store.database import Store
from tests.support.gateway import gateway_process
from tests.support.steps import configure, use_tiny
from tests.support.terminal import Terminal
from tests.support.user import User
from tools.bench.measure import idle_share, pss, spread, timed

COLUMNS = ["Fleet", "`spawn`", "`ask`", "`status`", "`stop`", "`list`", "Listed", "Daemon PSS (MB)", "Its idle CPU (%)"]
FEW, TOP_SIZE, MANY = 10, 300, 1000
MOST_TIMES_FEW = 1.3
# A call takes only milliseconds, so the two sizes that a target compares get more rounds than the other rows.
_TARGET_ROUNDS = 40
# The tiny agent calls no model. A closed network makes the gateway serve each worker all the same.
_NETWORK = "allowlist"
_BYTES_PER_WORKER = 15 * 10**6
# This lets the work that follows one call end before the next call is timed.
_PAUSE_SECONDS = 0.1


class Growth(NamedTuple):
    """Holds all that `measure` has found."""

    # These are the rows of the table of growth, under `COLUMNS`.
    sizes: list
    # These are the figures of `top` at `TOP_SIZE` workers, from `key_to_screen`.
    top: tuple
    # These are the rows for the benchmark's main table, which compare `MANY` live workers with `FEW`.
    targets: list


def call_times(user, rounds):
    """Return the seconds that each command takes over the daemon's socket, for one more worker in each round."""
    call, took = Client(user.env, lambda _: None).call, {}
    for _ in range(rounds):
        own = {"id": f"probe-{time.monotonic_ns()}"}
        steps = {
            "spawn": {**own, "cwd": str(user.repo), "network": _NETWORK},
            "ask": {**own, "text": "hello"},
            "status": own,
            "stop": {"ids": [own["id"]]},
            "list": {},
        }
        for command, arguments in steps.items():
            time.sleep(_PAUSE_SECONDS)
            took.setdefault(command, []).append(timed(call, command, arguments))
        call("forget", {**own, "acknowledge": True})
    return took


def row(user, name, took):
    """Return one row of the table of growth, with the median times in milliseconds."""
    daemon = user.daemon()
    return [
        name,
        *(f"{1000 * statistics.median(each):.0f}" for each in took.values()),
        f"{len(Client(user.env, lambda _: None).call('list', {})['workers']):,}",
        f"{pss(daemon):.0f}",
        f"{idle_share([daemon], 2):.2f}",
    ]


def target_rows(with_few, with_many):
    """Yield the rows that compare `ask` and `stop` in the largest live fleet with those in the smallest."""
    for command in ("ask", "stop"):
        few, many = with_few[command], with_many[command]
        name = f"`{command}` with {MANY:,} live workers, beside {FEW} (ms)"
        holds = statistics.median(many) <= MOST_TIMES_FEW * statistics.median(few)
        yield name, "", spread(few, 1000, 1), spread(many, 1000, 1), "", f"{MOST_TIMES_FEW} times bare", holds


def add_live_workers(user, numbers):
    """Spawn an idle worker for each number, and check that the gateway serves the fleet."""
    flags = ("--permission-profile=review-readonly", f"--network={_NETWORK}")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: user.ok("spawn", f"--id=live-{number}", *flags), numbers))
    assert gateway_process(user).num_threads() >= numbers.stop


def copies(user, original, count, **changes):
    """Store copies of a real worker's record, until there are `count` of them."""
    store = Store(user.paths.database)
    worker = store.worker(original)
    with store.transaction():
        for name in (f"{original[0]}{number:011x}" for number in range(1, count)):
            own = {"id": name, "spawn_id": name, "run_id": name, "conversation": Conversation(id=name)}
            store.save_worker(worker.model_copy(update=own | changes))


def many_messages(user, count):
    """Copy one real message, with its reply, inbox item and transcript entry, and spread it over the old records."""
    store = Store(user.paths.database)
    message = store.last_message(store.worker("ended").spawn_id)
    with store.transaction():
        for number in range(count):
            owner, name = f"e{number % 9999 + 1:011x}", f"m{number:011x}"
            store.add_message(
                copy := message.model_copy(update={"id": name, "worker": owner, "spawn_id": owner}), "hello"
            )
            store.save_message(copy, "hello")
            store.mail.add(InboxItem(name, "operator", owner, "reply", None, name, read_by=name))
            store.add_entry(owner, 0, "text", "", "hello")


def key_to_screen(user, rounds):
    """Return the times from a key to the redrawn screen in `top`, and the share of a core that `top` idles at."""
    with Terminal(user, "top") as terminal:
        terminal.shows("live-0")
        took = []
        for _ in range(rounds):
            time.sleep(0.4)
            before, start = len(terminal.raw), time.perf_counter()
            terminal.type("\x1b[6~")
            while len(terminal.raw) == before:
                time.sleep(0.001)
            took.append(time.perf_counter() - start)
        return took, idle_share([psutil.Process(terminal.process.pid)], 6)


def measure(model, rounds):
    """Grow one fleet through every size, and return the `Growth`."""
    needed = MANY * _BYTES_PER_WORKER
    assert psutil.virtual_memory().available > needed, f"{MANY:,} workers need {needed // 10**9} GB of free memory"
    user, rows, took = User(model), [], {}
    use_tiny(user)
    patient = {"hibernateAfterMinutes": None, "idleTimeoutMinutes": 240}
    configure(user, maxWorkers=MANY + 10, limits={"fleet": {"tasks": 10**5}}, **patient)
    for live, size in itertools.pairwise((0, FEW, 100, TOP_SIZE, MANY)):
        add_live_workers(user, range(live, size))
        took[size] = call_times(user, max(rounds, _TARGET_ROUNDS) if size in (FEW, MANY) else rounds)
        rows.append(row(user, f"{size:,} live workers", took[size]))
        if size == TOP_SIZE:
            top = key_to_screen(user, rounds)
    user.ok("stop", "--all")
    user.ok("prune", "--acknowledge")
    user.ok("shutdown")
    user.ok("spawn", "--id=asleep")
    user.ok("hibernate", "asleep")
    copies(user, "asleep", 1000)
    rows.append(row(user, "None live, and 1,000 hibernated", call_times(user, rounds)))
    user.ok("run", "--id=ended", "hello")
    copies(user, "ended", 10_000, ended_at=time.time() - 86400)
    rows.append(row(user, "And 10,000 older records", call_times(user, rounds)))
    many_messages(user, 100_000)
    rows.append(row(user, "And 100,000 messages", call_times(user, rounds)))
    user.leave()
    return Growth(sizes=rows, top=top, targets=list(target_rows(took[FEW], took[MANY])))
