"""One call from many connections, each sent again as soon as it is answered."""

import json
import re
import tempfile

from .system import Call, run

TALLY = """
answers = {}
function setup(thread) only = thread end
function response(status) answers[status] = (answers[status] or 0) + 1 end
function done()
  for status, count in pairs(only:get("answers")) do print("status " .. status .. " " .. count) end
end
"""


def wrk(call: Call, connections: int, seconds: int, lua: str = "") -> str:
    lines = [f"wrk.method = '{call.method}'", f"wrk.body = [==[{json.dumps(call.body)}]==]"]
    lines += [f"wrk.headers['{name}'] = '{value}'" for name, value in call.headers().items()]
    with tempfile.NamedTemporaryFile("w") as script:
        print(*lines, lua, sep="\n", file=script, flush=True)
        load = ["-t1", f"-c{connections}", f"-d{seconds}", "--timeout", "30"]
        address = f"http://127.0.0.1:{call.port}{call.path}"
        return run(["wrk", *load, "--script", script.name, address])


def statuses(call: Call, connections: int, seconds: int) -> dict[int, int]:
    """How many answers had each status."""
    report = wrk(call, connections, seconds, TALLY)
    if "Socket errors" in report:
        raise RuntimeError(f"connections failed, or were not answered: {report}")
    counts = re.findall(r"^status (\d+) (\d+)", report, re.MULTILINE)
    return {int(status): int(count) for status, count in sorted(counts)}
