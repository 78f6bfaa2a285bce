"""The wait until Vault denies every live token of a skill, on Raft."""

from collections.abc import Iterator
from functools import partial

from .broker import Broker, start_broker
from .measure import Relative, Row, Size, at_most, interleave, milliseconds
from .system import Call, Refused, one_by_one
from .vault import Vault, start_vault


def accessor_loop(vault: Vault, tokens: int) -> float:
    accessors = [reply["auth"]["accessor"] for reply in vault.bare_mint().repeat(tokens)]
    return milliseconds(partial(one_by_one, vault.for_each("revoke-accessor", accessors)))


def is_denied(broker: Broker, token: str, may_retry: bool = True) -> bool:
    try:
        Call(broker.vault.port, token, "GET", "/v1/auth/token/lookup-self").once()
    except Refused as refusal:
        if "permission denied" in str(refusal):
            return True
        # Vault answers 500 if the sweep takes the token while it is counting a use.
        if refusal.status == 500 and may_retry:
            return is_denied(broker, token, may_retry=False)
        raise
    return False


def cut(tokens: int) -> float:
    # A Vault of its own, so that no sample waits for the sweep of the one before.
    with start_vault(raft=True) as vault, start_broker(vault) as broker:
        skill = broker.add_reader()
        token = broker.issue(skill).repeat(tokens)[-1]["client_token"]
        broker.wait_until_idle()
        was_denied = is_denied(broker, token)
        time = milliseconds(broker.revoke(skill).once)
        if was_denied or not is_denied(broker, token):
            raise RuntimeError("the revocation did not turn a working token into a denied one")
        return time


def rows(size: Size) -> Iterator[Row]:
    few, many = size.of(1000, 100), size.of(10_000, 1000)
    with start_vault(raft=True) as bare:
        ways = {"loop": partial(accessor_loop, bare, few)}
        ways |= {"few": partial(cut, few), "many": partial(cut, many)}
        times = interleave(size.of(3, 1), ways)

    # Flat means that ten times the tokens stay within the same budget.
    loop = f"an accessor loop over {few:,}"
    for tokens, time in (few, times["few"]), (many, times["many"]):
        work = f"Cut off {tokens:,} live tokens"
        yield Relative(work, time, "ms", at_most(0.01), loop, {loop: times["loop"]})
