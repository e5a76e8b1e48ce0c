-- Format version 1. Payloads have tables of their own, so that updating a lease or a slot never rewrites one.
-- A checksum is the CRC-32 of the payload beside it.

CREATE TABLE executions (
    execution     BLOB    NOT NULL PRIMARY KEY,
    lease_ms      INTEGER NOT NULL,
    renewed_ms    INTEGER NOT NULL, -- since the Unix epoch
    pieces        INTEGER NOT NULL DEFAULT 0,
    claimed       INTEGER NOT NULL DEFAULT 0, -- the first so many pieces have gone out
    sealed        INTEGER NOT NULL DEFAULT 0,
    result_key    INTEGER,
    result_chunks INTEGER,
    input_schema  BLOB
);

CREATE TABLE definitions (
    execution     BLOB    NOT NULL PRIMARY KEY,
    principal     TEXT    NOT NULL,
    function      TEXT    NOT NULL,
    state_version INTEGER NOT NULL,
    checksum      INTEGER NOT NULL,
    payload       BLOB    NOT NULL
);

CREATE TABLE pieces (
    execution BLOB    NOT NULL,
    piece     INTEGER NOT NULL,
    checksum  INTEGER NOT NULL,
    payload   BLOB    NOT NULL,
    PRIMARY KEY (execution, piece)
);

CREATE TABLE claims (
    execution BLOB    NOT NULL,
    substream INTEGER NOT NULL,
    nth       INTEGER NOT NULL,
    piece     INTEGER NOT NULL,
    PRIMARY KEY (execution, substream, nth)
) WITHOUT ROWID;

CREATE TABLE slots (
    execution BLOB    NOT NULL,
    substream INTEGER NOT NULL,
    attempts  INTEGER NOT NULL,
    committed INTEGER NOT NULL DEFAULT 0, -- the attempt whose commit stands, or 0
    PRIMARY KEY (execution, substream)
) WITHOUT ROWID;

CREATE TABLE states (
    execution    BLOB    NOT NULL,
    substream    INTEGER NOT NULL,
    spool_chunks INTEGER NOT NULL,
    checksum     INTEGER NOT NULL,
    payload      BLOB    NOT NULL,
    PRIMARY KEY (execution, substream)
);

CREATE TABLE spool_chunks (
    execution BLOB    NOT NULL,
    substream INTEGER NOT NULL,
    attempt   INTEGER NOT NULL,
    chunk     INTEGER NOT NULL,
    checksum  INTEGER NOT NULL,
    payload   BLOB    NOT NULL,
    PRIMARY KEY (execution, substream, attempt, chunk)
);

CREATE TABLE result_chunks (
    execution BLOB    NOT NULL,
    recording INTEGER NOT NULL,
    chunk     INTEGER NOT NULL,
    checksum  INTEGER NOT NULL,
    payload   BLOB    NOT NULL,
    PRIMARY KEY (execution, recording, chunk)
);
