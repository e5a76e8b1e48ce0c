-- Format version 2 adds jobs.

CREATE TABLE jobs (
    job          INTEGER PRIMARY KEY,
    principal    TEXT    NOT NULL,
    name         TEXT, -- NULL once it is gone, until its answers are freed
    retention_ms INTEGER NOT NULL,
    used_ms      INTEGER NOT NULL, -- since the Unix epoch
    rows         INTEGER NOT NULL DEFAULT 0,
    bytes        INTEGER NOT NULL DEFAULT 0,
    UNIQUE (principal, name)
);

-- The rows lie in the order of their recording, which is often the order that they are asked for in.
CREATE TABLE answers (
    job      INTEGER NOT NULL,
    key      BLOB    NOT NULL,
    checksum INTEGER NOT NULL, -- the CRC-32 of the key and then the payload
    payload  BLOB    NOT NULL,
    UNIQUE (job, key)
);
