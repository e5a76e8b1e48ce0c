-- Format version 1. A checksum is the CRC-32 of the payload beside it. There are no foreign keys, because
-- each insert would then lock the execution's row.

CREATE TABLE anabranch.format (version bigint NOT NULL);
INSERT INTO anabranch.format VALUES (1);

-- Leases follow the database's clock, so replicas need not agree on the time.
CREATE FUNCTION anabranch.now_ms() RETURNS bigint LANGUAGE sql STABLE
    AS 'SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint';

CREATE TABLE anabranch.executions (
    execution     bytea   NOT NULL PRIMARY KEY,
    lease_ms      bigint  NOT NULL,
    renewed_ms    bigint  NOT NULL,
    pieces        bigint  NOT NULL DEFAULT 0,
    claimed       bigint  NOT NULL DEFAULT 0, -- the first so many pieces have gone out
    sealed        boolean NOT NULL DEFAULT false,
    result_key    bigint,
    result_chunks bigint,
    input_schema  bytea,
    principal     bytea   NOT NULL, -- UTF-8, but text could not hold a NUL
    function      text    NOT NULL,
    state_version bigint  NOT NULL,
    checksum      bigint  NOT NULL,
    payload       bytea   NOT NULL
);

CREATE TABLE anabranch.pieces (
    execution bytea  NOT NULL,
    piece     bigint NOT NULL,
    checksum  bigint NOT NULL,
    payload   bytea  NOT NULL,
    PRIMARY KEY (execution, piece)
);

CREATE TABLE anabranch.claims (
    execution bytea  NOT NULL,
    substream bigint NOT NULL,
    nth       bigint NOT NULL,
    piece     bigint NOT NULL,
    PRIMARY KEY (execution, substream, nth)
);

CREATE TABLE anabranch.slots (
    execution bytea  NOT NULL,
    substream bigint NOT NULL,
    attempts  bigint NOT NULL,
    committed bigint NOT NULL DEFAULT 0, -- the attempt whose commit stands, or 0
    PRIMARY KEY (execution, substream)
);

CREATE TABLE anabranch.states (
    execution    bytea  NOT NULL,
    substream    bigint NOT NULL,
    spool_chunks bigint NOT NULL,
    checksum     bigint NOT NULL,
    payload      bytea  NOT NULL,
    PRIMARY KEY (execution, substream)
);

CREATE TABLE anabranch.spool_chunks (
    execution bytea  NOT NULL,
    substream bigint NOT NULL,
    attempt   bigint NOT NULL,
    chunk     bigint NOT NULL,
    checksum  bigint NOT NULL,
    payload   bytea  NOT NULL,
    PRIMARY KEY (execution, substream, attempt, chunk)
);

CREATE TABLE anabranch.result_chunks (
    execution bytea  NOT NULL,
    recording bigint NOT NULL,
    chunk     bigint NOT NULL,
    checksum  bigint NOT NULL,
    payload   bytea  NOT NULL,
    PRIMARY KEY (execution, recording, chunk)
);

-- These are short-lived, and compressing them would spend the one CPU that all replicas share.
ALTER TABLE anabranch.states ALTER payload SET STORAGE EXTERNAL;
ALTER TABLE anabranch.spool_chunks ALTER payload SET STORAGE EXTERNAL;
ALTER TABLE anabranch.result_chunks ALTER payload SET STORAGE EXTERNAL;
