-- `body` is the exact text that was hashed; the columns before it repeat parts of it, for filters.
-- `hashes` are the Merkle hashes that the entry completed, its own leaf's first.
CREATE TABLE ledger (
    seq           BIGINT PRIMARY KEY,
    at            BIGINT NOT NULL,
    kind          TEXT NOT NULL,
    actor         TEXT NOT NULL,
    skill_id      TEXT,
    credential_id TEXT,
    body          TEXT NOT NULL,
    hashes        TEXT NOT NULL,
    seal          TEXT -- on the last entry of each commit: a MAC of the tree up to it
);

CREATE FUNCTION ledger_refuse() RETURNS trigger LANGUAGE plpgsql
AS $$ BEGIN RAISE EXCEPTION 'the ledger is append-only'; END $$;

CREATE TRIGGER ledger_is_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger
FOR EACH STATEMENT EXECUTE FUNCTION ledger_refuse();

-- SQLite needs no such thing: it takes a type with this name for text, and sorts all text so.
CREATE DOMAIN bytewise_text AS TEXT COLLATE "C";
