"""A throwaway Vault, and minting from it with no broker in between."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .system import Call, Command, environment, free_port, scratch, server, wait_until


@dataclass(frozen=True)
class Vault:
    port: int
    root_token: str
    audit_file: Path | None
    pid: int

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def call(self, method: str, path: str, body: object = None) -> Call:
        return Call(self.port, self.root_token, method, f"/v1/{path}", body)

    def bare_mint(self) -> Call:
        """The call that mints the same kind of token as the broker does."""
        policy = 'path "secret/data/bare" { capabilities = ["read"] }'
        self.call("PUT", "sys/policies/acl/bare", {"policy": policy}).once()
        role = {"allowed_policies": ["bare"], "orphan": True, "renewable": False}
        self.call("POST", "auth/token/roles/bare", role).once()
        token = {"policies": ["bare"], "no_default_policy": True, "ttl": "30m", "num_uses": 500}
        return self.call("POST", "auth/token/create/bare", token)

    def for_each(self, action: str, accessors: list[str]) -> list[Call]:
        return [self.call("POST", f"auth/token/{action}", {"accessor": a}) for a in accessors]


@contextmanager
def start_vault(*, raft: bool = False, audit: bool = True) -> Iterator[Vault]:
    with scratch() as folder, (on_raft if raft else in_memory)(folder) as (port, token, pid):
        vault = Vault(port, token, folder / "audit.log" if audit else None, pid)
        if audit:
            options = {"file_path": str(vault.audit_file), "elide_list_responses": "true"}
            device = {"type": "file", "options": options}
            vault.call("PUT", "sys/audit/file", device).once()
        yield vault


@contextmanager
def in_memory(folder: Path) -> Iterator[tuple[int, str, int]]:
    port, root_token = free_port(), secrets.token_hex()
    env = environment(
        folder, VAULT_DEV_LISTEN_ADDRESS=f"127.0.0.1:{port}", VAULT_DEV_ROOT_TOKEN_ID=root_token
    )
    with server(["vault", "server", "-dev", "-log-level=error"], env, port) as pid:
        wait_until_answered(Call(port, root_token, "GET", "/v1/secret/config"))
        yield port, root_token, pid


@contextmanager
def on_raft(folder: Path) -> Iterator[tuple[int, str, int]]:
    port, cluster = free_port(), f"127.0.0.1:{free_port()}"
    listener = {"address": f"127.0.0.1:{port}", "cluster_address": cluster, "tls_disable": True}
    config = {
        "storage": {"raft": {"path": str(folder), "performance_multiplier": "1"}},
        "listener": {"tcp": listener},
        "api_addr": f"http://127.0.0.1:{port}",
        "cluster_addr": f"https://{cluster}",
        "disable_mlock": True,
    }
    (folder / "vault.json").write_text(json.dumps(config))
    command: Command = ["vault", "server", "-config", folder / "vault.json"]
    with server(command, environment(folder), port) as pid:
        shares = {"secret_shares": 1, "secret_threshold": 1}
        keys = Call(port, "", "PUT", "/v1/sys/init", shares).once()
        Call(port, "", "PUT", "/v1/sys/unseal", {"key": keys["keys"][0]}).once()
        wait_until_answered(Call(port, keys["root_token"], "GET", "/v1/sys/mounts"))
        yield port, keys["root_token"], pid


def wait_until_answered(call: Call) -> None:
    def answers() -> bool:
        try:
            call.once()
        except RuntimeError:
            return False
        return True

    wait_until(answers, call.path)
