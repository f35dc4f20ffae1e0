"""Format 1: the catalog, the log, billing, models and rollups."""

SCRIPT = """
CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE counters (
    name TEXT NOT NULL, label TEXT NOT NULL, value BIGINT NOT NULL, PRIMARY KEY (name, label)
);

-- The catalog. Settings are JSON. Deleted rows stay, for the clicks that are still to come.
CREATE TABLE advertisers (
    id TEXT PRIMARY KEY, revision BIGINT NOT NULL, deleted SMALLINT NOT NULL,
    settings TEXT NOT NULL, last_day TEXT NOT NULL
);
CREATE TABLE placements (
    id TEXT PRIMARY KEY, revision BIGINT NOT NULL, deleted SMALLINT NOT NULL,
    settings TEXT NOT NULL, experiment BIGINT NOT NULL, model BIGINT NOT NULL,
    pinned SMALLINT NOT NULL
);
CREATE TABLE offers (
    placement TEXT NOT NULL, id TEXT NOT NULL, revision BIGINT NOT NULL, deleted SMALLINT NOT NULL,
    advertiser TEXT, settings TEXT NOT NULL, PRIMARY KEY (placement, id)
);
CREATE INDEX offers_by_revision ON offers (revision);

-- The log. A slot's eligible offers are a bit mask over the decision's lineup.
CREATE TABLE lineups (id BIGINT PRIMARY KEY, offers TEXT NOT NULL);
CREATE TABLE decisions (
    time_us BIGINT NOT NULL, worker BIGINT NOT NULL, placement TEXT NOT NULL,
    closes_us BIGINT NOT NULL, visitor {blob}, control SMALLINT NOT NULL,
    experiment BIGINT NOT NULL, model BIGINT NOT NULL, needs_confirming SMALLINT NOT NULL,
    lineup BIGINT NOT NULL, slots TEXT NOT NULL, context TEXT,
    PRIMARY KEY (placement, time_us, worker)
);
CREATE TABLE archive (
    placement TEXT NOT NULL, first_us BIGINT NOT NULL, worker BIGINT NOT NULL,
    last_us BIGINT NOT NULL, decisions BIGINT NOT NULL, parquet {blob} NOT NULL,
    PRIMARY KEY (placement, first_us, worker)
);
CREATE TABLE outcomes (
    placement TEXT NOT NULL, time_us BIGINT NOT NULL, worker BIGINT NOT NULL,
    slot SMALLINT NOT NULL, kind TEXT NOT NULL, event TEXT NOT NULL,
    amount_micros BIGINT NOT NULL, received_us BIGINT NOT NULL,
    PRIMARY KEY (placement, time_us, worker, slot, kind, event)
);

-- Billing. `cap_micros` is the budget, or the bill at the time when the budget went below it.
CREATE TABLE clicks (
    placement TEXT NOT NULL, time_us BIGINT NOT NULL, worker BIGINT NOT NULL,
    slot SMALLINT NOT NULL, received_us BIGINT NOT NULL, offer TEXT NOT NULL,
    advertiser TEXT, date TEXT, price_micros BIGINT NOT NULL, charged_micros BIGINT NOT NULL,
    PRIMARY KEY (placement, time_us, worker, slot),
    CHECK (charged_micros BETWEEN 0 AND price_micros)
);
CREATE INDEX clicks_by_advertiser ON clicks (advertiser, date) WHERE advertiser IS NOT NULL;
CREATE TABLE ledger (
    advertiser TEXT NOT NULL, date TEXT NOT NULL, budget_micros BIGINT NOT NULL,
    cap_micros BIGINT NOT NULL, billed_micros BIGINT NOT NULL, waived_micros BIGINT NOT NULL,
    clicks BIGINT NOT NULL, PRIMARY KEY (advertiser, date),
    CHECK (billed_micros BETWEEN 0 AND cap_micros)
);
CREATE INDEX ledger_by_date ON ledger (date);
CREATE TABLE workers (
    id BIGINT PRIMARY KEY, time_us BIGINT NOT NULL, click_delay_s DOUBLE PRECISION NOT NULL,
    holds TEXT NOT NULL
);

-- Learning. A version's file is dropped once it is old.
CREATE TABLE models (
    placement TEXT NOT NULL, version BIGINT NOT NULL, created_us BIGINT NOT NULL,
    source TEXT NOT NULL, report TEXT NOT NULL, PRIMARY KEY (placement, version)
);
CREATE TABLE model_files (
    placement TEXT NOT NULL, version BIGINT NOT NULL, file {blob} NOT NULL,
    PRIMARY KEY (placement, version)
);
CREATE TABLE trainings (
    placement TEXT PRIMARY KEY, time_us BIGINT NOT NULL, until_us BIGINT NOT NULL,
    rows_used BIGINT NOT NULL, requested SMALLINT NOT NULL, outcome TEXT NOT NULL
);

-- Rollups. Each write adds one row to the journal, which is folded into the rest.
CREATE TABLE journal (
    time_us BIGINT NOT NULL, nonce BIGINT NOT NULL, entry {blob} NOT NULL,
    PRIMARY KEY (time_us, nonce)
);
CREATE TABLE traffic (
    placement TEXT NOT NULL, span_s BIGINT NOT NULL, start_s BIGINT NOT NULL, offer TEXT NOT NULL,
    control SMALLINT NOT NULL, shown BIGINT NOT NULL, confirmed BIGINT NOT NULL,
    clicks BIGINT NOT NULL, invalid BIGINT NOT NULL, amount DOUBLE PRECISION NOT NULL,
    billed_micros BIGINT NOT NULL, waived_micros BIGINT NOT NULL,
    PRIMARY KEY (placement, span_s, start_s, offer, control)
);
CREATE TABLE spend (
    advertiser TEXT NOT NULL, date TEXT NOT NULL, start_s BIGINT NOT NULL, clicks BIGINT NOT NULL,
    billed_micros BIGINT NOT NULL, waived_micros BIGINT NOT NULL,
    PRIMARY KEY (advertiser, date, start_s)
);
CREATE TABLE visitors (
    visitor {blob} NOT NULL, placement TEXT NOT NULL, experiment BIGINT NOT NULL,
    last_us BIGINT NOT NULL, decisions BIGINT NOT NULL, clicks BIGINT NOT NULL,
    amount DOUBLE PRECISION NOT NULL, billed DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (visitor, placement, experiment)
);
CREATE TABLE lift (
    placement TEXT NOT NULL, experiment BIGINT NOT NULL, control SMALLINT NOT NULL,
    moments TEXT NOT NULL, PRIMARY KEY (placement, experiment, control)
);
CREATE TABLE drift (
    placement TEXT NOT NULL, model BIGINT NOT NULL, variable TEXT NOT NULL, kind TEXT NOT NULL,
    value BIGINT NOT NULL, PRIMARY KEY (placement, model, variable, kind)
)
"""
