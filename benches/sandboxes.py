"""The same job, one allowed HTTPS host, put to skillkey and to each peer that is on PATH."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from .broker import Broker, Manifest, Skill
from .system import Command, Environment, environment, run

# skillkey takes no `localhost` in a manifest, so its skills reach the same server by this name.
HOST = "bench.example"
ALLOW_HOST: Manifest = {"network": {"allow": [HOST]}}
SECRET = "the-benchmarks-own-api-key"


@dataclass(frozen=True)
class Sandbox:
    prefix: Command
    env: Environment
    workspace: Path
    # How curl, inside, comes to trust the server.
    origin: str = f"https://{HOST}"
    curl_options: Command = ()

    def run(self, *command: str | Path) -> str:
        return run([*self.prefix, *command], self.env, self.workspace)


def skillkey(broker: Broker, skill: Skill, *options: str | Path) -> Sandbox:
    return Sandbox(["skillkey", "run", skill.folder, *options, "--"], broker.env, broker.workspace)


def stand_in(broker: Broker, name: str) -> list[Manifest]:
    """Stores a secret, and returns the manifest's entry that delivers it as $API_KEY."""
    path = f"secret/data/skills/{name}/api"
    broker.vault.call("POST", path, {"data": {"key": SECRET}}).once()
    return [{"path": path, "field": "key", "env": "API_KEY", "hosts": [HOST]}]


def peers(broker: Broker, port: int) -> dict[str, Sandbox]:
    """They share the broker's workspace and home, and may reach `port` on localhost."""
    settings = broker.folder / "srt.json"
    network = {"allowedDomains": ["localhost"], "deniedDomains": []}
    files: Manifest = {"denyRead": [], "allowWrite": [], "denyWrite": []}
    settings.write_text(json.dumps({"network": network, "filesystem": files}))
    prefixes: dict[str, Command] = {
        "nono": ["nono", "run", "-s", "--allow-cwd", "--allow-domain", "localhost", "--"],
        "srt": ["srt", "--settings", settings, "--"],
    }
    env = environment(broker.folder / "home", NONO_NO_UPDATE_CHECK="1")
    # Both exempt localhost from their proxy, which is the thing to be measured.
    through_proxy = ["--noproxy", ""]
    return {
        name: Sandbox(prefix, env, broker.workspace, f"https://localhost:{port}", through_proxy)
        for name, prefix in prefixes.items()
        if shutil.which(name)
    }
