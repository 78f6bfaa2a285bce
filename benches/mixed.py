"""The mixed load: what each kind of user does, over and over, with a steady number of tokens."""

import random
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from .broker import Broker, Skill
from .console import load
from .cutoff import is_denied
from .fleet import Caller, for_each, manifest, secret_path
from .probes import wait_until_complete
from .system import Refused

SKILLS = 100


@dataclass(frozen=True)
class Job:
    name: str
    work: Callable[[Caller], object]
    # Seconds between its turns. They keep the load under the default limits.
    pause: float
    threads: int = 1


class Mix:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.skills = for_each(broker, Caller.add, [f"skill-{n}" for n in range(SKILLS)])
        self.contested, self.updated = self.skills.pop(), self.skills.pop()
        self.runnable = broker.add("runnable", manifest("runnable"))

    def jobs(self) -> list[Job]:
        return [
            Job("Issue, use and release", self.release, 0.02, threads=4),
            Job("Issue, and use up or leave to expire", self.abandon, 0.05),
            Job("Issue against a revocation", self.race, 0.05),
            Job("`run`", self.run, 0.3, threads=2),
            Job("Submit and approve a version", self.update, 2),
            Job("Revoke and reinstate", self.revoke, 2),
            Job("Propose an operation", lambda caller: caller.operate(self.any()), 0.2),
            Job("Listings and console pages", self.read, 0.1),
        ]

    def any(self) -> Skill:
        return random.choice(self.skills)

    def release(self, caller: Caller) -> None:
        caller.release(caller.issue_and_use(self.any()))

    def abandon(self, caller: Caller) -> None:
        caller.issue_and_use(self.any(), ttl_seconds=30, uses=random.choice([1, 2]))

    def race(self, caller: Caller) -> None:
        try:
            caller.release(caller.issue_and_use(self.contested))
        except Refused as refusal:
            if refusal.status != 403:
                raise

    def run(self, _: Caller) -> None:
        self.broker.cli("run", self.runnable.folder, "--", "/bin/true")

    def update(self, caller: Caller) -> None:
        caller.approve(caller.submit(self.updated.id, secrets.token_hex()))

    def revoke(self, caller: Caller) -> None:
        token = caller.issue_and_use(self.contested)["client_token"]
        receipt = cut_off(self.broker, self.contested, token)
        wait_until_complete(caller, receipt, pause=0.1)
        caller.approve(self.contested)

    def read(self, _: Caller) -> None:
        skill = self.any().id
        lists = ["skills", "credentials", "ledger", "revocations", "operations", "activity"]
        pages = ["", f"/skills/{skill}", "/credentials", "/revocations", "/findings"]
        addresses = [
            *(f"/v1/{name}" for name in lists),
            *(f"/console{page}" for page in pages),
            f"/console/search?q={secret_path(skill)}",
            "/metrics",
        ]
        load(self.broker, random.choice(addresses))


def cut_off(broker: Broker, skill: Skill, token: str) -> object:
    receipt = broker.revoke(skill).once()
    if not is_denied(broker, token):
        raise RuntimeError(f"a token works after its revocation was answered: {receipt}")
    return receipt
