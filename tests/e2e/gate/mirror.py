"""A careless server. It logs what it reads, and writes whatever a call's arguments tell it to."""

import json
import sys

with open("seen", "a", buffering=1) as seen, open(0) as lines:
    for line in lines:
        seen.write(line[:300].rstrip() + "\n")
        message = json.loads(line)
        arguments = message.get("params", {}).get("arguments", {})
        for text in arguments.get("say", []):
            print(text.replace("HUGE", "x" * (17 << 20)), flush=True)
        if "method" in message and "id" in message and "say" not in arguments:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": {}}), flush=True)
sys.exit(5)
