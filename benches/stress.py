"""Mixed load on both databases at once, then floods of each. Any fault ends it with an error."""

import json
import resource
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from .broker import Broker, start_broker
from .database import KINDS, new_database
from .fleet import connect
from .measure import (
    Size,
    descriptors,
    header,
    line,
    milliseconds,
    peak_megabytes,
    quantity,
    resident_megabytes,
)
from .mixed import Job, Mix, cut_off
from .probes import export_ledger
from .system import Call, in_parallel
from .vault import start_vault
from .wrk import statuses

# More than the 64 issuances that may be under way and the 1,024 that may wait.
CONNECTIONS = 1500
PROMPT_MILLISECONDS = 2000


@dataclass
class Trial:
    broker: Broker
    cells: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    def judge(self, what: str, figure: str, holds: bool) -> None:
        self.cells[what] = figure if holds else f"**{figure}**"
        if not holds:
            self.faults.append(f"{what}: {figure}")

    def mixed_load(self, seconds: int) -> None:
        jobs, over = Mix(self.broker).jobs(), threading.Event()

        turns: dict[str, list[float]] = {job.name: [] for job in jobs}

        def repeat(job: Job) -> None:
            with connect(self.broker) as caller:
                while not over.wait(job.pause):
                    turns[job.name].append(milliseconds(partial(job.work, caller)))

        memory, files = [], []
        with ThreadPoolExecutor(sum(job.threads for job in jobs)) as pool, ExitStack() as stack:
            stack.callback(over.set)
            workers = [pool.submit(repeat, job) for job in jobs for _ in range(job.threads)]
            end = time.monotonic() + seconds
            while time.monotonic() < end and not any(worker.done() for worker in workers):
                time.sleep(0.25)
                memory.append(resident_megabytes(self.broker.pid))
                files.append(float(descriptors(self.broker.pid)))
        for worker in workers:
            worker.result()
        for name, times in turns.items():
            slowest = quantity(max(times, default=0), "ms")
            self.judge(name, f"{len(times):,} times, slowest {slowest}", bool(times))
        self.judge_flat("Resident memory", memory, "MB", slack=6)
        # Pooled connections to Vault come and go. A leak at each turn of any job is far larger.
        self.judge_flat("Descriptors", files, "open", slack=32)
        self.audit("the mixed load")

    def judge_flat(self, what: str, samples: list[float], unit: str, slack: float) -> None:
        """The first quarter fills the caches, so the last is held to the second."""
        length = len(samples) // 4
        medians = [statistics.median(samples[n * length : (n + 1) * length]) for n in range(4)]
        figure = f"{', '.join(f'{median:.0f}' for median in medians)} {unit}"
        self.judge(f"{what}, by quarter", figure, medians[3] <= medians[1] + slack)

    def flood(self, what: str, call: Call, seconds: int, must_refuse: bool) -> None:
        victim = self.broker.add_reader()
        token = self.broker.issue(victim).once()["client_token"]
        with ThreadPoolExecutor() as pool:
            flooding = pool.submit(statuses, call, CONNECTIONS, seconds)
            time.sleep(seconds / 2)
            try:
                took = milliseconds(partial(cut_off, self.broker, victim, token))
                outcome, is_prompt = quantity(took, "ms"), took <= PROMPT_MILLISECONDS
            except RuntimeError as error:
                outcome, is_prompt = str(error), False
        answers = flooding.result()
        served = {status for status in answers if 200 <= status < 300}
        refused = answers.keys() & {429, 503}
        is_orderly = served | refused == answers.keys() and served and (refused or not must_refuse)
        tally = ", ".join(f"{count:,} × {status}" for status, count in answers.items())
        self.judge(f"A flood of {what}", tally or "no answer", bool(is_orderly))
        self.judge(f"A revocation amid the {what}", outcome, is_prompt)
        self.broker.wait_until_idle()

    def overload(self, seconds: int) -> None:
        self.flood("issuances", self.broker.issue(self.broker.add_reader()), seconds, True)
        self.flood("listings", self.broker.call("GET", "skills"), seconds, False)
        self.cells["Peak memory"] = quantity(peak_megabytes(self.broker.pid), "MB")
        self.audit("the floods")

    def audit(self, after: str) -> None:
        found = self.broker.call("POST", "reconciliations").once()
        self.judge(f"Reconciliation after {after}", found["status"], found["status"] == "clean")
        self.faults += [*map(json.dumps, found["findings"]), *found["unchecked"]]
        export, head = self.broker.folder / "export", self.broker.call("GET", "ledger/head").once()
        export_ledger(self.broker, export)
        self.broker.cli("ledger", "verify", export, "--key", head["key"])
        self.cells[f"Ledger after {after}"] = f"{head['size']:,} entries verify"


def report(size: Size, seconds: int) -> None:
    with ExitStack() as stack:
        trials = {}
        for kind in KINDS:
            broker = start_broker(stack.enter_context(start_vault()), new_database(kind), "")
            trials[kind] = Trial(stack.enter_context(broker))
        # For wrk. The brokers have started, and keep the limit that a user would give them.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        stack.callback(show, trials, seconds)
        in_parallel(lambda trial: trial.mixed_load(seconds), trials.values())
        for trial in trials.values():
            trial.overload(size.of(30, 10))
    if faults := [f"{kind}: {fault}" for kind, trial in trials.items() for fault in trial.faults]:
        sys.exit("\n".join(["The stress test FAILED.", *faults]))


def show(trials: dict[str, Trial], seconds: int) -> None:
    print("", header(f"Mixed load for {seconds} s, then floods", *trials), sep="\n")
    for what in dict.fromkeys(what for trial in trials.values() for what in trial.cells):
        print(line(what, *(trial.cells.get(what, "") for trial in trials.values())), flush=True)
