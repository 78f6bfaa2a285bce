"""The broker as an operator sets it up, and skills approved on it."""

import json
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from .measure import cpu_seconds
from .system import Call, Command, Environment, environment, free_port, run, scratch, server
from .vault import Vault

Manifest = Mapping[str, object]

# One caller and one skill stand in for a fleet here. The limits are still checked.
LIMITS = """
[limits]
issuances_per_minute = 10_000_000
live_credentials_per_skill = 10_000_000
"""


@dataclass(frozen=True)
class Skill:
    id: str
    hash: str
    folder: Path

    @property
    def identity(self) -> dict[str, str]:
        return {"skill_id": self.id, "manifest_hash": self.hash}


@dataclass(frozen=True)
class Broker:
    vault: Vault
    folder: Path
    key: str
    port: int
    pid: int

    @property
    def env(self) -> Environment:
        address = f"http://127.0.0.1:{self.port}"
        return environment(self.folder / "home", SKILLKEY_ADDR=address, SKILLKEY_TOKEN=self.key)

    @property
    def pids(self) -> dict[str, int]:
        return {"broker": self.pid, "Vault": self.vault.pid}

    @property
    def workspace(self) -> Path:
        return self.folder / "workspace"

    def call(self, method: str, path: str, body: object = None) -> Call:
        return Call(self.port, self.key, method, f"/v1/{path}", body)

    def cli(self, *arguments: str | Path) -> str:
        """A command, as an admin of the broker and of Vault."""
        return run(["skillkey", *arguments], {**self.env, **as_admin(self.vault)}, self.workspace)

    def issue(self, skill: Skill) -> Call:
        return self.call("POST", "credentials", skill.identity)

    def revoke(self, skill: Skill) -> Call:
        return self.call("POST", f"skills/{skill.id}/revoke", {"reason": "benchmark"})

    def add(self, name: str, manifest: Manifest, files: Mapping[str, bytes] | None = None) -> Skill:
        folder = self.folder / "skills" / name
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: A benchmark.\n---\n")
        (folder / "permissions.json").write_text(json.dumps(manifest))
        for file, content in (files or {}).items():
            (folder / file).write_bytes(content)
        return Skill(name, json.loads(self.cli("add", "--json", folder))["manifest_hash"], folder)

    def add_reader(self) -> Skill:
        """A new skill whose token may read one path."""
        name = f"reader-{secrets.token_hex(4)}"
        return self.add(name, {"credentials": {"vault": own_path(name)}})

    def wait_until_idle(self) -> None:
        """So that what it does after a rush is not charged to whatever is measured next."""
        before, used = -1.0, 0.0
        while used - before > 0.025:
            time.sleep(0.4)
            before, used = used, cpu_seconds(self.pid)

    @contextmanager
    def replica(self) -> Iterator["Broker"]:
        port = free_port()
        with serve(self.folder, port) as pid:
            yield replace(self, port=port, pid=pid)


def own_path(name: str) -> list[Manifest]:
    return [{"path": f"secret/data/skills/{name}/own", "capabilities": ["read"]}]


def as_admin(vault: Vault) -> dict[str, str]:
    return {"VAULT_ADDR": vault.address, "VAULT_TOKEN": vault.root_token}


@contextmanager
def serve(folder: Path, port: int) -> Iterator[int]:
    config = folder / "state/skillkey.toml"
    command: Command = ["skillkey", "serve", "--config", config, "--listen", f"127.0.0.1:{port}"]
    with server(command, environment(folder / "home"), port) as pid:
        yield pid


@contextmanager
def install(vault: Vault, database: str | None, settings: str) -> Iterator[Broker]:
    """A broker that does not run yet: `replica` starts it."""
    with scratch() as folder:
        for name in "home", "workspace":
            (folder / name).mkdir()
        setup: list[str | Path] = ["skillkey", "setup", "--dir", folder / "state"]
        if database:
            setup += ["--database", database]
        if vault.audit_file:
            setup += ["--audit-file", vault.audit_file]
        run(setup, environment(folder / "home", **as_admin(vault)))
        with (folder / "state/skillkey.toml").open("a") as config:
            config.write(settings)
        key = run(["sh", "-c", '. ./env; printf %s "$SKILLKEY_TOKEN"'], cwd=folder / "state")
        yield Broker(vault, folder, key, port=0, pid=0)


@contextmanager
def start_broker(
    vault: Vault, database: str | None = None, settings: str = LIMITS
) -> Iterator[Broker]:
    with install(vault, database, settings) as installed, installed.replica() as broker:
        yield broker
