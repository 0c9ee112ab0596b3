-- A job as it loads into one dataset.
CREATE TABLE pipelines (
    id INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    dataset_url TEXT NOT NULL,
    -- In Unix seconds, to within a day.
    used_at INTEGER NOT NULL,
    UNIQUE (job, dataset_url)
) STRICT;

-- The newest sealed package of each pipeline, and a staged one after it.
CREATE TABLE packages (
    pipeline INTEGER NOT NULL REFERENCES pipelines ON DELETE CASCADE,
    number INTEGER NOT NULL,
    -- The package whose rows it loads, which is an earlier one after `packages fail`.
    subject INTEGER NOT NULL,
    load_id TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('staged', 'sealed', 'loaded')),
    -- Only while it is staged; after that the seal holds it.
    manifest BLOB,
    PRIMARY KEY (pipeline, number)
) STRICT;

-- The ledger: which content has been loaded under which name.
CREATE TABLE files (
    pipeline INTEGER NOT NULL REFERENCES pipelines ON DELETE CASCADE,
    resource TEXT NOT NULL,
    name TEXT NOT NULL,
    size INTEGER NOT NULL,
    modified INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    inode INTEGER,
    born INTEGER,
    length INTEGER NOT NULL,
    hash INTEGER NOT NULL,
    ends_mid_line INTEGER NOT NULL,
    first_record INTEGER,
    is_passed_over INTEGER NOT NULL,
    PRIMARY KEY (pipeline, resource, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX files_by_time ON files (modified, size);
CREATE INDEX files_by_content ON files (hash);
CREATE INDEX files_by_identity ON files (inode, born);
CREATE INDEX files_passed_over ON files (modified) WHERE is_passed_over;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    run_id TEXT NOT NULL,
    status TEXT NOT NULL,
    seconds REAL NOT NULL,
    rows INTEGER NOT NULL,
    -- In Unix microseconds, and later for each row than for the one before.
    recorded_at INTEGER NOT NULL,
    report TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_job ON runs (job, id);
CREATE INDEX runs_by_status ON runs (status, id);
CREATE INDEX runs_by_id ON runs (run_id);
CREATE INDEX runs_by_time ON runs (recorded_at);

-- A run that has begun and not ended.
CREATE TABLE open_runs (job TEXT PRIMARY KEY, report TEXT NOT NULL) STRICT;
CREATE TABLE open_commits (job TEXT NOT NULL REFERENCES open_runs ON DELETE CASCADE, report TEXT NOT NULL) STRICT;

-- The reports that are yet to be sent as lineage events.
CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, report TEXT NOT NULL) STRICT;

-- The last load of each job from each dataset into each table.
CREATE TABLE flows (
    output TEXT NOT NULL,
    input TEXT NOT NULL,
    job TEXT NOT NULL,
    run_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    time INTEGER NOT NULL,
    PRIMARY KEY (output, input, job)
) STRICT, WITHOUT ROWID;

CREATE TABLE schema_changes (
    output TEXT NOT NULL,
    name TEXT NOT NULL,
    data_type TEXT NOT NULL,
    -- A JSON list of paths.
    sources TEXT NOT NULL,
    -- If not, the load only found it there.
    is_added INTEGER NOT NULL,
    job TEXT NOT NULL,
    run_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    time INTEGER NOT NULL
) STRICT;
CREATE INDEX schema_changes_by_table ON schema_changes (output);

-- How far each incremental resource has got.
CREATE TABLE cursors (
    pipeline INTEGER NOT NULL REFERENCES pipelines ON DELETE CASCADE,
    resource TEXT NOT NULL,
    cursor TEXT NOT NULL,
    PRIMARY KEY (pipeline, resource)
) STRICT;

-- What a source keeps between runs, as JSON.
CREATE TABLE source_states (
    pipeline INTEGER NOT NULL REFERENCES pipelines ON DELETE CASCADE,
    resource TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (pipeline, resource)
) STRICT;

-- The tables that each resource has written to, and the first and latest package that did.
CREATE TABLE tables (
    pipeline INTEGER NOT NULL REFERENCES pipelines ON DELETE CASCADE,
    resource TEXT NOT NULL,
    name TEXT NOT NULL,
    since INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    -- A hash of its columns, and the package that last changed that.
    shape INTEGER NOT NULL,
    shaped INTEGER NOT NULL,
    -- The latest package that Fabric has been told of, or 0.
    published INTEGER NOT NULL,
    -- The job's settings for that, at the time.
    published_as TEXT NOT NULL,
    PRIMARY KEY (pipeline, resource, name)
) STRICT;

-- The root tables that were given up on, whose packages keep their files.
CREATE TABLE failures (
    pipeline INTEGER NOT NULL REFERENCES pipelines ON DELETE CASCADE,
    resource TEXT NOT NULL,
    number INTEGER NOT NULL,
    load_id TEXT NOT NULL,
    PRIMARY KEY (pipeline, resource, number)
) STRICT;

-- What the daemon remembers of each job. Times are Unix microseconds.
CREATE TABLE jobs (
    job TEXT PRIMARY KEY,
    known_since INTEGER NOT NULL,
    is_paused INTEGER NOT NULL DEFAULT 0,
    schedule TEXT,
    ticked_at INTEGER,
    succeeded_from INTEGER,
    succeeded_at INTEGER,
    failures INTEGER NOT NULL DEFAULT 0,
    decisions INTEGER NOT NULL DEFAULT 0,
    alarms INTEGER NOT NULL DEFAULT 0
) STRICT;
