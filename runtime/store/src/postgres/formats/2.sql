-- Format version 2 adds jobs.

CREATE TABLE anabranch.jobs (
    job          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    principal    bytea  NOT NULL,
    name         text   COLLATE "C", -- NULL once it is gone, until its answers are freed
    retention_ms bigint NOT NULL,
    used_ms      bigint NOT NULL,
    rows         bigint NOT NULL DEFAULT 0,
    bytes        bigint NOT NULL DEFAULT 0,
    UNIQUE (principal, name)
);

CREATE TABLE anabranch.answers (
    job      bigint NOT NULL,
    key      bytea  NOT NULL,
    checksum bigint NOT NULL, -- the CRC-32 of the key and then the payload
    payload  bytea  NOT NULL,
    PRIMARY KEY (job, key)
);

UPDATE anabranch.format SET version = 2;
