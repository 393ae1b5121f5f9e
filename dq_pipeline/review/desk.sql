PRAGMA journal_mode = WAL;

CREATE TABLE IF NOT EXISTS items (
    item_id TEXT PRIMARY KEY, pipeline TEXT, origin TEXT, column_name TEXT, kind TEXT,
    input_text TEXT, within_value TEXT, row_count INTEGER, value TEXT,
    verdict TEXT, judge_score REAL, judge_reason TEXT,
    subject TEXT, rank INTEGER, open INTEGER DEFAULT 1
);
CREATE INDEX IF NOT EXISTS items_by_subject ON items (subject);
CREATE INDEX IF NOT EXISTS items_in_order ON items (origin, open, rank, item_id, pipeline, kind);
CREATE INDEX IF NOT EXISTS items_to_count ON items (open, origin, pipeline, kind);

CREATE TABLE IF NOT EXISTS allowed (
    pipeline TEXT, column_name TEXT, reference TEXT, PRIMARY KEY (pipeline, column_name)
);

-- Those with `waiting` are the inbox, and exist nowhere else. The rest are copies.
CREATE TABLE IF NOT EXISTS decisions (
    decided_at TEXT, decision_id TEXT PRIMARY KEY, decided_by TEXT, column_name TEXT, kind TEXT,
    input_text TEXT, within_value TEXT, action TEXT, value TEXT, origin TEXT,
    pipeline TEXT, subject TEXT, waiting INTEGER
);
CREATE INDEX IF NOT EXISTS decisions_by_subject ON decisions (subject, decided_at);
CREATE INDEX IF NOT EXISTS decisions_in_order ON decisions (decided_at);

CREATE VIEW IF NOT EXISTS standing AS
SELECT * FROM decisions AS d WHERE action <> 'undo' AND NOT EXISTS (
    SELECT 1 FROM decisions WHERE subject = d.subject AND decided_at > d.decided_at
);

PRAGMA user_version = 1;
