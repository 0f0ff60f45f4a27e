"""What each operation costs as the fleet grows. The agent is the tiny one, and each size keeps what came before."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from fleet.client import Client
from fleet.model.inbox import InboxItem
from fleet.model.worker import Conversation
from fleet.store.database import Store
from tests.support.steps import configure, use_tiny
from tests.support.terminal import Terminal
from tests.support.user import User
from tools.bench.measure import idle_share, pss, timed

COLUMNS = ["Fleet", "`spawn`", "`ask`", "`status`", "`stop`", "`list`", "Listed", "Daemon PSS (MB)", "Its idle CPU (%)"]


def row(user, name, rounds):
    """In milliseconds, over the daemon's socket."""
    call, took = Client(user.env, lambda _: None).call, {}
    for _ in range(rounds):
        own = {"id": f"probe-{time.monotonic_ns()}"}
        steps = {
            "spawn": {**own, "cwd": str(user.repo)},
            "ask": {**own, "text": "hello"},
            "status": own,
            "stop": {"ids": [own["id"]]},
            "list": {},
        }
        for command, arguments in steps.items():
            took.setdefault(command, []).append(timed(call, command, arguments))
        call("forget", {**own, "acknowledge": True})
    times = [f"{1000 * statistics.median(each):.0f}" for each in took.values()]
    daemon = user.daemon()
    return [
        name,
        *times,
        f"{len(call('list', {})['workers']):,}",
        f"{pss(daemon):.0f}",
        f"{idle_share([daemon], 2):.2f}",
    ]


def copies(user, original, count, **changes):
    store = Store(user.paths.database)
    worker = store.worker(original)
    with store.transaction():
        for name in (f"{original[0]}{number:011x}" for number in range(1, count)):
            own = {"id": name, "spawn_id": name, "run_id": name, "conversation": Conversation(id=name)}
            store.save_worker(worker.model_copy(update=own | changes))


def many_messages(user, count):
    """Copies of one real exchange, spread over the old records, each with its reply, its letter and its transcript."""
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
    """In `top`, from a key to the redrawn screen."""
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
    """The table's rows, and the figures of `top` at 300 workers."""
    user, rows, live = User(model), [], 0
    use_tiny(user)
    configure(user, maxWorkers=400, hibernateAfterMinutes=None, limits={"fleet": {"tasks": 10**5}})
    for size in (10, 100, 300):
        with ThreadPoolExecutor(3) as pool:
            reader = "--permission-profile=review-readonly"
            list(pool.map(lambda number: user.ok("spawn", f"--id=live-{number}", reader), range(live, size)))  # noqa: B023
        rows.append(row(user, f"{(live := size)} live workers", rounds))
    top = key_to_screen(user, rounds)
    user.ok("stop", "--all")
    user.ok("prune", "--acknowledge")
    user.ok("shutdown")
    user.ok("spawn", "--id=asleep")
    user.ok("hibernate", "asleep")
    copies(user, "asleep", 1000)
    rows.append(row(user, "None live, and 1,000 hibernated", rounds))
    user.ok("run", "--id=ended", "hello")
    copies(user, "ended", 10_000, ended_at=time.time() - 86400)
    rows.append(row(user, "And 10,000 older records", rounds))
    many_messages(user, 100_000)
    rows.append(row(user, "And 100,000 messages", rounds))
    user.leave()
    return rows, top
