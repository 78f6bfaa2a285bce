-- For both databases. Times are milliseconds since 1970 in UTC, and flags are 0 or 1.
-- `BYTEWISE_TEXT` sorts by its bytes in both, so an index finds what starts with a given text.

CREATE INDEX ledger_by_actor ON ledger (actor, seq);
CREATE INDEX ledger_by_kind ON ledger (kind, seq);
CREATE INDEX ledger_by_skill ON ledger (skill_id, seq) WHERE skill_id IS NOT NULL;
CREATE INDEX ledger_by_credential ON ledger (credential_id, seq) WHERE credential_id IS NOT NULL;

CREATE TABLE api_keys (
    name       TEXT PRIMARY KEY,
    digest     TEXT NOT NULL UNIQUE,
    caller     TEXT NOT NULL,
    old_digest TEXT UNIQUE, -- from before its last rotation
    old_until  BIGINT
);

CREATE TABLE versions (
    skill_id       TEXT NOT NULL,
    manifest_hash  TEXT NOT NULL,
    package_digest TEXT NOT NULL,
    submitted_by   TEXT NOT NULL,
    submitted_at   BIGINT NOT NULL,
    approval       TEXT, -- the one activated last
    signed         TEXT,
    rejection      TEXT,
    manifest       TEXT NOT NULL,
    files          TEXT NOT NULL,
    PRIMARY KEY (skill_id, manifest_hash)
);

CREATE TABLE approvals (
    name          TEXT PRIMARY KEY,
    skill_id      TEXT NOT NULL,
    manifest_hash TEXT NOT NULL,
    state         TEXT NOT NULL,
    reviewer      TEXT NOT NULL,
    signer        TEXT,
    reinstate     BIGINT NOT NULL,
    as_code       BIGINT NOT NULL,
    keep_previous BIGINT, -- seconds
    replaced      BIGINT NOT NULL DEFAULT 0,
    proposed_at   BIGINT NOT NULL,
    approved_at   BIGINT,
    expires_at    BIGINT NOT NULL,
    retired_at    BIGINT, -- when we set out to remove its objects from Vault
    cleared_at    BIGINT, -- when Vault confirmed that they and its tokens were gone
    vault_objects TEXT NOT NULL
);
CREATE INDEX approvals_by_skill ON approvals (skill_id, state);
CREATE INDEX approvals_in_vault ON approvals (state, expires_at) WHERE cleared_at IS NULL;

-- Apart from `versions`, because a recovered revocation can name what a restored database lacks.
CREATE TABLE locks (
    skill_id      TEXT NOT NULL,
    manifest_hash TEXT NOT NULL, -- empty for the whole skill
    PRIMARY KEY (skill_id, manifest_hash)
);

CREATE TABLE credentials (
    credential_id   TEXT PRIMARY KEY,
    approval        TEXT NOT NULL,
    skill_id        TEXT NOT NULL,
    manifest_hash   TEXT NOT NULL,
    state           TEXT NOT NULL,
    accessor        TEXT,
    caller          TEXT NOT NULL,
    for_supervisor  BIGINT NOT NULL,
    instance_id     TEXT,
    run_id          TEXT,
    idempotency_key TEXT,
    scope           TEXT NOT NULL,
    num_uses        BIGINT NOT NULL,
    uses_seen       BIGINT NOT NULL DEFAULT 0, -- lines in the audit log
    uses_counted    BIGINT NOT NULL DEFAULT 0, -- by Vault's own counter, as of counted_at
    counted_at      BIGINT,
    mint_request    TEXT, -- the request that minted its token, as the audit log shows it
    requested_at    BIGINT NOT NULL,
    expires_at      BIGINT NOT NULL,
    ended_at        BIGINT,
    dead_at         BIGINT -- since when its token is known to be gone
);
CREATE INDEX credentials_by_skill ON credentials (skill_id, credential_id);
CREATE INDEX credentials_by_accessor ON credentials (accessor) WHERE accessor IS NOT NULL;
CREATE INDEX credentials_by_run ON credentials (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX credentials_by_key ON credentials (caller, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX credentials_open ON credentials (state, expires_at) WHERE dead_at IS NULL;
CREATE INDEX credentials_open_by_approval ON credentials (approval) WHERE dead_at IS NULL;
CREATE INDEX credentials_dead_by_state ON credentials (state, credential_id) WHERE dead_at IS NOT NULL;
CREATE INDEX credentials_dead_by_skill ON credentials (skill_id, state, credential_id)
    WHERE dead_at IS NOT NULL;
CREATE INDEX credentials_dead_by_caller ON credentials (caller, credential_id) WHERE dead_at IS NOT NULL;
CREATE INDEX credentials_unexplained ON credentials (dead_at) WHERE state = 'ended_unknown';
CREATE INDEX credentials_miscounted ON credentials (counted_at) WHERE uses_counted > uses_seen;

CREATE TABLE holdings (
    skill_id       TEXT NOT NULL,
    digest         TEXT NOT NULL, -- of all but `since`
    manifest_hash  TEXT NOT NULL,
    caller         TEXT NOT NULL,
    for_supervisor BIGINT NOT NULL,
    scope          TEXT NOT NULL,
    since          BIGINT NOT NULL,
    PRIMARY KEY (skill_id, digest)
);

CREATE TABLE leases (
    lease_key     TEXT PRIMARY KEY, -- its ID, or for a certificate that of its request
    credential_id TEXT NOT NULL,
    path          TEXT NOT NULL,
    lease_id      TEXT,
    valid_until   BIGINT,
    gone_at       BIGINT
);
CREATE INDEX leases_by_end ON leases (gone_at);

CREATE TABLE runs (
    run_id        TEXT PRIMARY KEY,
    skill_id      TEXT NOT NULL,
    manifest_hash TEXT NOT NULL,
    caller        TEXT NOT NULL,
    workspace     TEXT NOT NULL,
    refresh_until BIGINT NOT NULL,
    heard_at      BIGINT NOT NULL,
    last_report   BIGINT NOT NULL DEFAULT 0,
    stop_cause    TEXT,
    outcome       TEXT
);
CREATE INDEX runs_going ON runs (skill_id) WHERE outcome IS NULL;

CREATE TABLE revocations (
    revocation_id TEXT PRIMARY KEY,
    skill_id      BYTEWISE_TEXT, -- null for all
    is_final      BIGINT NOT NULL,
    entry_seq     BIGINT NOT NULL, -- of the ledger entry that holds the receipt's digest
    receipt       TEXT NOT NULL
);
CREATE INDEX revocations_by_skill ON revocations (skill_id);
CREATE INDEX revocations_unfinished ON revocations (revocation_id) WHERE is_final = 0;

CREATE TABLE findings (
    finding_id      TEXT PRIMARY KEY,
    cause           TEXT NOT NULL UNIQUE, -- so that one fault is one finding, however often it is seen
    skill_id        TEXT,
    acknowledged_by TEXT,
    finding         TEXT NOT NULL
);
CREATE INDEX findings_by_skill ON findings (skill_id);
CREATE INDEX findings_open ON findings (finding_id) WHERE acknowledged_by IS NULL;

-- What a token read although its scope did not reach there, as after an edit of its policy.
CREATE TABLE stray_reads (
    credential_id TEXT NOT NULL,
    path          TEXT NOT NULL,
    PRIMARY KEY (credential_id, path)
);

-- The hashes by which Vault's audit log names a credential's token, each hashed once more.
CREATE TABLE audit_aliases (
    alias         TEXT PRIMARY KEY,
    credential_id TEXT NOT NULL
);

CREATE TABLE audit_unclaimed (
    alias      TEXT NOT NULL,
    request_id TEXT NOT NULL,
    noted_at   BIGINT NOT NULL,
    line       TEXT NOT NULL,
    PRIMARY KEY (alias, request_id)
);
CREATE INDEX audit_unclaimed_by_age ON audit_unclaimed (noted_at);

-- The requests whose use is in the ledger, so that none is counted twice.
CREATE TABLE audit_requests (
    request_id TEXT PRIMARY KEY
);

CREATE TABLE audit_nodes (
    node           TEXT PRIMARY KEY,
    first_entry_at BIGINT NOT NULL,
    last_entry_at  BIGINT NOT NULL,
    complete_until BIGINT,
    bookmark       TEXT -- where the broker is in the file that it follows
);

-- Calls that the broker made in order to find them in the log again.
CREATE TABLE audit_marks (
    sent_at BIGINT PRIMARY KEY,
    seen    BIGINT NOT NULL
);
CREATE INDEX audit_marks_by_sight ON audit_marks (seen, sent_at);

CREATE TABLE audit_gaps (
    from_at BIGINT NOT NULL,
    to_at   BIGINT NOT NULL
);

CREATE TABLE operations (
    operation_id TEXT PRIMARY KEY,
    skill_id     BYTEWISE_TEXT NOT NULL,
    caller       TEXT NOT NULL,
    content      TEXT NOT NULL, -- a digest, by which a repeated call finds its operation
    call         TEXT NOT NULL, -- the same, but without the state
    approval     TEXT,          -- the skill's, so that reinstating it revives no operation
    status       TEXT NOT NULL,
    proposed_at  BIGINT NOT NULL,
    expires_at   BIGINT NOT NULL,
    operation    TEXT NOT NULL
);
CREATE INDEX operations_by_content ON operations (content, expires_at);
CREATE INDEX operations_by_age ON operations (proposed_at);
CREATE INDEX operations_by_skill ON operations (skill_id, proposed_at);
CREATE INDEX operations_by_caller ON operations (caller, proposed_at);
CREATE INDEX operations_pending ON operations (expires_at) WHERE status = 'pending';

-- Summaries of the ledger, made behind it so that issuance never waits for them. They hold nothing
-- of their own: empty all five and the broker builds them again.
CREATE TABLE summary_progress (
    only_row BIGINT PRIMARY KEY,
    next_seq BIGINT NOT NULL
);

CREATE TABLE summary_activity (
    skill_id  TEXT NOT NULL,
    step      BIGINT NOT NULL, -- a minute or an hour
    starts_at BIGINT NOT NULL,
    issued    BIGINT NOT NULL,
    used      BIGINT NOT NULL,
    blocked   BIGINT NOT NULL,
    PRIMARY KEY (skill_id, step, starts_at)
);
CREATE INDEX summary_activity_by_time ON summary_activity (step, starts_at);

CREATE TABLE summary_paths (
    path      BYTEWISE_TEXT NOT NULL,
    skill_id  TEXT NOT NULL,
    operation TEXT NOT NULL,
    allowed   BIGINT NOT NULL,
    times     BIGINT NOT NULL,
    first_at  BIGINT NOT NULL,
    last_at   BIGINT NOT NULL,
    PRIMARY KEY (path, skill_id, operation, allowed)
);

CREATE TABLE summary_times (
    first_seq BIGINT PRIMARY KEY, -- of a block of entries
    earliest  BIGINT NOT NULL,
    latest    BIGINT NOT NULL
);

CREATE TABLE summary_topics (
    topic    TEXT NOT NULL,
    seq      BIGINT NOT NULL,
    skill_id BYTEWISE_TEXT NOT NULL,
    PRIMARY KEY (topic, seq)
);
CREATE INDEX summary_topics_by_skill ON summary_topics (topic, skill_id);

-- Only the browser has the key to `sealed_token`, so the database alone signs nobody in.
CREATE TABLE console_sessions (
    digest       TEXT PRIMARY KEY,
    sealed_token TEXT NOT NULL,
    expires_at   BIGINT NOT NULL
);
