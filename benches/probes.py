"""Every command, route and page that reads or changes a growing collection."""

import json
import re
import secrets
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .broker import Broker, Skill
from .console import load
from .fleet import Caller, connect, manifest, secret_path
from .sandboxes import skillkey
from .sheet import Sheet
from .system import wait_until

REASON = ("--reason", "benchmark")


@dataclass(frozen=True)
class Probes:
    """In a row's name, ID is an ordinary skill and BUSY the one with most tokens and entries."""

    broker: Broker
    sheet: Sheet
    # What stands for each capitalised word in a command or an address.
    examples: dict[str, str]

    def fill_in(self, text: str) -> str:
        return re.sub("[A-Z]+", lambda word: self.examples[word[0]], text)

    def command(self, text: str, *more: str | Path) -> str:
        return self.sheet.time(
            f"`{text}`", partial(self.broker.cli, *map(self.fill_in, text.split()), *more)
        )

    def get(self, address: str) -> None:
        self.sheet.time(f"`{address}`", partial(load, self.broker, self.fill_in(address)))

    def command_as(self, key: str, text: str) -> None:
        limited = replace(self.broker, key=self.examples[key])
        words = map(self.fill_in, text.split())
        self.sheet.time(f"`{text}`, as `{key}`", partial(limited.cli, *words))

    def reads(self) -> list[Callable[[], object]]:
        return [
            *(partial(self.command_as, key, text) for key, text in LIMITED_COMMANDS),
            *(partial(self.command, text) for text in COMMANDS),
            *(partial(self.get, address) for address in ADDRESSES),
        ]

    def life_of_a_skill(self) -> None:
        name = f"new-{secrets.token_hex(4)}"
        skill = self.sheet.time("`add`", partial(self.broker.add, name, manifest(name)))
        issued = json.loads(self.command("issue", "--json", name, skill.hash))
        self.command("release", issued["credential_id"])
        issued = self.broker.issue(skill).once()
        self.command("revoke --accessor", issued["accessor"], *REASON)
        self.command("run", skill.folder, "--", "/bin/true")
        with connect(self.broker) as caller:
            self.sheet.time("`POST /v1/operations`", partial(caller.operate, skill))
            self.command("reject", name, caller.submit(name, "unwanted").hash, *REASON)
        self.revoke("Revoke one skill", {"skill": {"skill_id": name}})
        self.command("approve --reinstate", name, skill.hash)
        self.sheet.time("`revoke --direct`", partial(self.revoke_directly, name))
        self.broker.wait_until_idle()
        self.command("keys add", name, "--role", "provisioner")
        self.command("keys rotate", name)
        self.command("keys remove", name)

    def revoke_directly(self, name: str) -> None:
        self.broker.cli("revoke", "--direct", name, *REASON)

    def revoke(self, work: str, target: object) -> None:
        order = self.broker.call("POST", "revocations", {"target": target, "reason": "benchmark"})

        def complete() -> None:
            receipt = self.sheet.time(f"{work}, until the cut is answered", order.once)
            if receipt["state"] == "locked":
                raise RuntimeError(f"{work}: not cut: {receipt['obstacle']}")
            with connect(self.broker) as caller:
                wait_until_complete(caller, receipt, pause=1 if target == "all" else 0.01)

        self.sheet.time(f"{work}, until it is complete", complete)

    def whole_ledger(self) -> None:
        export = self.broker.folder / "export.jsonl"
        self.sheet.time("`ledger export`", partial(export_ledger, self.broker, export))
        key = ("--key", self.broker.cli("ledger", "key").strip())
        self.command("ledger verify", export, *key)
        self.command("ledger recover", export)
        self.command("reconcile --export", export, *key)
        export.unlink()

    def runs_at_once(self, count: int) -> None:
        name = f"runner-{count}"
        sandbox = skillkey(self.broker, self.broker.add(name, manifest(name)))
        command, pipe = [*sandbox.prefix, "cat"], subprocess.PIPE
        begin = partial(subprocess.Popen, command, env=sandbox.env, cwd=sandbox.workspace)
        runs: list[subprocess.Popen[Any]] = []

        def start() -> None:
            for _ in range(count):
                runs.append(stack.enter_context(begin(stdin=pipe, stdout=pipe, stderr=pipe)))
                stack.callback(runs[-1].terminate)
            for run in runs:
                assert run.stdin and run.stdout and run.stderr
                run.stdin.write(b"up\n")
                run.stdin.flush()
                if run.stdout.readline() != b"up\n":
                    raise RuntimeError(f"a run did not start: {run.stderr.read()!r}")

        def stop() -> None:
            self.broker.cli("revoke", name, "--no-wait", *REASON)
            wait_until(lambda: all(run.poll() is not None for run in runs), "runs to end", 0.002)

        with ExitStack() as stack:
            self.sheet.time("Start all the runs at once", start)
            self.sheet.time("Revoke their skill, until all have exited", stop)


def examples(
    broker: Broker, ordinary: Skill, busy: Skill, issued: Any, revocation: Any
) -> dict[str, str]:
    half = broker.call("GET", "ledger/head").once()["size"] // 2

    def key(role: str, *skills: str) -> str:
        wanted = {"name": f"{role}-{secrets.token_hex(4)}", "roles": [role], "skills": skills}
        return str(broker.call("POST", "keys", wanted).once()["token"])

    return {
        "TEAM": key("auditor", ordinary.id, "other-*"),
        "FLEET": key("auditor", "skill-*"),
        "IDLE": key("provisioner"),
        "ID": ordinary.id,
        "HASH": ordinary.hash,
        "PATH": secret_path(ordinary.id),
        "BUSY": busy.id,
        "CREDENTIAL": issued["credential_id"],
        "ACCESSOR": issued["accessor"],
        "REVOCATION": revocation["revocation_id"],
        "PAST": "2000-01-01",
        "MIDWAY": broker.call("GET", f"ledger?before={half}&limit=1").once()["entries"][0]["at"],
        "FUTURE": "2999-01-01",
    }


def wait_until_complete(caller: Caller, receipt: Any, pause: float = 0.01) -> None:
    ask = caller.broker.call("GET", f"revocations/{receipt['revocation_id']}")
    wait_until(lambda: caller.send(ask)["state"] == "complete", "a revocation", pause, patience=900)


def export_ledger(broker: Broker, file: Path) -> None:
    with file.open("wb") as out:
        if subprocess.run(["skillkey", "ledger", "export"], env=broker.env, stdout=out).returncode:
            raise RuntimeError("the ledger could not be exported")


# A filter that matches little is the hard case: it finds no full page at which to stop.
COMMANDS = [
    "skills",
    "show ID",
    "review ID HASH",
    "credentials",
    "credentials --skill ID",
    "credentials --state active",
    "credentials --state failed",
    "credentials --skill BUSY --state failed",
    "search ACCESSOR",
    "search PATH",
    "search secret",
    "revoke ID --dry-run",
    "revoke --all --dry-run",
    "revocations",
    "revocations REVOCATION",
    "findings",
    "operations list",
    "operations list --all --skill ID",
    "keys list",
    "ledger list",
    "ledger list --skill ID",
    "ledger list --credential CREDENTIAL",
    "ledger list --kind approval_granted",
    "ledger list --skill BUSY --kind approval_granted",
    "ledger list --skill BUSY --actor nobody",
    "ledger list --actor nobody",
    "ledger list --since FUTURE",
    "ledger list --until PAST",
    "ledger list --until MIDWAY",
    "ledger list --actor admin --kind approval_granted",
    "ledger export --skill ID",
    "ledger checkpoint",
]
LIMITED_COMMANDS = [
    ("TEAM", "operations list --all"),
    ("TEAM", "revocations"),
    ("FLEET", "operations list --all"),
    ("IDLE", "operations list --all"),
    ("IDLE", "operations list --all --skill BUSY"),
    ("IDLE", "credentials --state revoked"),
]
# The routes that no command above calls, and the console.
ADDRESSES = [
    "/metrics",
    "/v1/activity?window=month",
    "/v1/credentials/CREDENTIAL",
    "/v1/skills/ID/mandate",
    "/console",
    "/console/skills/ID",
    "/console/skills/BUSY?history=blocks",
    "/console/credentials",
    "/console/credentials/CREDENTIAL",
    "/console/search?q=PATH",
    "/console/revoke?skill=ID",
    "/console/revocations",
    "/console/revocations/REVOCATION",
    "/console/findings",
    "/console/operations",
]
