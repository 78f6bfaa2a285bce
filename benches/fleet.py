"""Many skills, approved and used over HTTP: a process for each would take too long."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import Any, TypeVar

from .broker import Broker, Manifest, Skill, own_path
from .system import Call, in_parallel

T = TypeVar("T")
R = TypeVar("R")
THREADS = 16


def manifest(name: str) -> Manifest:
    return {
        "network": {"allow": [f"api.{name}.example"]},
        "tools": ["look"],
        "credentials": {"vault": own_path(name)},
    }


def secret_path(name: str) -> str:
    return str(own_path(name)[0]["path"])


class Caller:
    """One thread's kept connections to the broker and to Vault."""

    def __init__(self, broker: Broker, connections: Mapping[int, HTTPConnection]) -> None:
        self.broker, self.connections = broker, connections

    def send(self, call: Call) -> Any:
        return call.over(self.connections[call.port])

    def post(self, path: str, body: object = None) -> Any:
        return self.send(self.broker.call("POST", path, body))

    def store_secret(self, name: str) -> None:
        self.send(self.broker.vault.call("POST", secret_path(name), {"data": {"key": name}}))

    def submit(self, name: str, content: str = "") -> Skill:
        """A version that has no folder, so it takes tokens and cannot be run."""
        files = {"SKILL.md": hashlib.sha256(content.encode()).hexdigest()}
        source = {"name": "permissions.json", "text": json.dumps(manifest(name))}
        version = self.post(f"skills/{name}/versions", {"manifest": source, "files": files})
        return Skill(name, version["manifest_hash"], self.broker.folder / "nowhere")

    def approve(self, skill: Skill) -> None:
        """Writes what `skillkey approve --reinstate` would. Activation checks that it is so."""
        path = f"skills/{skill.id}/versions/{skill.hash}/approvals"
        role = self.post(path, {"reinstate": True})["approval"]
        grants = {
            role: {"auth/token/lookup-self": "read", "auth/token/revoke-self": "update"},
            f"{role}_1": {secret_path(skill.id): "read"},
        }
        for name, grant in grants.items():
            rules = {path: {"capabilities": [allowed]} for path, allowed in grant.items()}
            text = json.dumps({"path": rules}, separators=(",", ":"))
            self.send(self.broker.vault.call("PUT", f"sys/policies/acl/{name}", {"policy": text}))
        settings = {
            "allowed_policies": list(grants),
            "orphan": True,
            "renewable": False,
            "token_explicit_max_ttl": 1800,
            "token_no_default_policy": True,
            "token_num_uses": 500,
            "token_type": "service",
        }
        self.send(self.broker.vault.call("POST", f"auth/token/roles/{role}", settings))
        self.post(f"approvals/{role}/activate")

    def add(self, name: str) -> Skill:
        self.store_secret(name)
        skill = self.submit(name)
        self.approve(skill)
        return skill

    def issue_and_use(self, skill: Skill, **terms: int) -> Any:
        issued = self.post("credentials", {**skill.identity, **terms})
        path = f"/v1/{secret_path(skill.id)}"
        self.send(Call(self.broker.vault.port, issued["client_token"], "GET", path))
        return issued

    def release(self, issued: Any) -> None:
        self.send(self.broker.call("DELETE", f"credentials/{issued['credential_id']}"))

    def operate(self, skill: Skill) -> Any:
        return self.post("operations", {**skill.identity, "tool": "look", "project_root": "/work"})


@contextmanager
def connect(broker: Broker) -> Iterator[Caller]:
    with (
        broker.call("GET", "").connect() as to_broker,
        broker.vault.call("GET", "").connect() as to_vault,
    ):
        yield Caller(broker, {broker.port: to_broker, broker.vault.port: to_vault})


def for_each(broker: Broker, work: Callable[[Caller, T], R], items: list[T]) -> list[R]:
    def share(first: int) -> list[R]:
        with connect(broker) as caller:
            return [work(caller, item) for item in items[first::THREADS]]

    return [result for part in in_parallel(share, range(THREADS), THREADS) for result in part]
