"""The tables, as numbered migrations. A released migration never changes: add another.

Times are UTC microseconds since 1970, money is micros, and flags are 0 or 1. A decision's key is
`(time_us, worker)`, so the log is written in order and can be split by day.
"""

from adgrove.errors import AdgroveError
from adgrove.store.backend import Store, Transaction
from adgrove.store.catalog.old_keywords import bracket_marked_keywords
from adgrove.store.reporting import old_log
from adgrove.store.visitors import visits

_FIRST = """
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
# No decision later than `used_us` has the lineup, so it can go once those are gone.
_SECOND = """
ALTER TABLE lineups ADD COLUMN used_us BIGINT NOT NULL DEFAULT 0;
UPDATE lineups SET used_us = (SELECT coalesce(max(newest_us), 0) FROM (
    SELECT (SELECT max(time_us) FROM decisions WHERE placement = placements.id) AS newest_us
    FROM placements UNION ALL SELECT max(last_us) FROM archive
) AS ends)
"""
_THIRD = """
-- Keys, and what they changed. A change's `items` are JSON.
CREATE TABLE keys (
    hash TEXT PRIMARY KEY, id TEXT NOT NULL UNIQUE, revision BIGINT NOT NULL,
    deleted SMALLINT NOT NULL, created_us BIGINT NOT NULL, settings TEXT NOT NULL
);
CREATE INDEX keys_by_revision ON keys (revision);
CREATE TABLE changes (
    number BIGINT PRIMARY KEY, time_us BIGINT NOT NULL, key_id TEXT NOT NULL,
    key_name TEXT NOT NULL, action TEXT NOT NULL, items TEXT NOT NULL, omitted BIGINT NOT NULL
);
CREATE INDEX changes_by_key ON changes (key_id, number);

-- The lift. A decision's `group_code` is a `records.Group`, and `rivals` says which lifts count it.
ALTER TABLE decisions RENAME COLUMN control TO group_code;
ALTER TABLE decisions ADD COLUMN rivals SMALLINT NOT NULL DEFAULT 2;
ALTER TABLE traffic RENAME COLUMN control TO group_code;
ALTER TABLE placements ADD COLUMN salt BIGINT NOT NULL DEFAULT 0;
CREATE TABLE lift_sums (
    placement TEXT NOT NULL, experiment BIGINT NOT NULL, rival SMALLINT NOT NULL,
    group_code SMALLINT NOT NULL, measure TEXT NOT NULL,
    decisions_class SMALLINT NOT NULL, reward_class SMALLINT NOT NULL,
    visitors DOUBLE PRECISION NOT NULL, decisions DOUBLE PRECISION NOT NULL,
    reward DOUBLE PRECISION NOT NULL, decisions_squared DOUBLE PRECISION NOT NULL,
    product DOUBLE PRECISION NOT NULL, reward_squared DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (placement, experiment, rival, group_code, measure, decisions_class, reward_class)
);
ALTER TABLE visitors RENAME TO old_visitors;
CREATE TABLE visitors (
    visitor {blob} NOT NULL, placement TEXT NOT NULL, experiment BIGINT NOT NULL,
    rival SMALLINT NOT NULL, last_us BIGINT NOT NULL, decisions BIGINT NOT NULL,
    clicks BIGINT NOT NULL, amount DOUBLE PRECISION NOT NULL, billed DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (visitor, placement, experiment, rival)
) {stored_by_key};
INSERT INTO visitors SELECT visitor, placement, experiment, 1, last_us, decisions, clicks, amount,
    billed FROM old_visitors;
DROP TABLE old_visitors;
CREATE TABLE comparisons (
    placement TEXT NOT NULL, experiment BIGINT NOT NULL, terms TEXT NOT NULL,
    first_us BIGINT, last_us BIGINT, best_offer TEXT NOT NULL, PRIMARY KEY (placement, experiment)
);
-- Earlier comparisons get their dates from what is left of them. Then each placement begins a new
-- one, because visitors now fall into other groups.
INSERT INTO comparisons SELECT placement, experiment, coalesce((
    SELECT settings FROM placements WHERE id = seen.placement AND experiment = seen.experiment
), '{{}}'), min(time_us), max(time_us), 'null' FROM (
    SELECT placement, experiment, time_us FROM decisions
    UNION ALL SELECT placement, experiment, last_us FROM visitors
    UNION ALL SELECT placement, experiment, NULL FROM lift
) AS seen GROUP BY placement, experiment;
UPDATE placements SET experiment = experiment + 1, salt = experiment + 1;
INSERT INTO comparisons SELECT id, experiment, '{{"holdout":0.1,' || substr(settings, 2), NULL,
    NULL, 'null' FROM placements;

-- Each visitor's last counted click on a paid offer, by which repeats are known.
CREATE TABLE last_clicks (
    visitor {blob} NOT NULL, placement TEXT NOT NULL, offer TEXT NOT NULL,
    received_us BIGINT NOT NULL, PRIMARY KEY (visitor, placement, offer)
);
CREATE INDEX last_clicks_by_time ON last_clicks (received_us);

-- Candidates. A lineup is stored in pages, and `offers_made` counts at least a placement's offers.
ALTER TABLE decisions ADD COLUMN candidates TEXT;
ALTER TABLE lineups RENAME TO old_lineups;
CREATE TABLE lineups (
    id BIGINT NOT NULL, first_place BIGINT NOT NULL, offers TEXT NOT NULL, used_us BIGINT NOT NULL,
    PRIMARY KEY (id, first_place)
);
INSERT INTO lineups SELECT id, 0, offers, used_us FROM old_lineups;
DROP TABLE old_lineups;
INSERT INTO counters SELECT 'offers_made', placement, count(*) FROM offers GROUP BY placement;
CREATE INDEX paid_offers ON offers (placement) WHERE deleted = 0 AND advertiser IS NOT NULL;
CREATE INDEX offers_by_advertiser ON offers (advertiser) WHERE advertiser IS NOT NULL;

-- By visitor. `store/visitors` explains these tables. `day` counts days since 1970.
CREATE TABLE visits (
    day BIGINT NOT NULL, visitor {blob} NOT NULL, time_us BIGINT NOT NULL, worker BIGINT NOT NULL,
    placement TEXT NOT NULL, offers TEXT NOT NULL, experiment BIGINT NOT NULL,
    group_code SMALLINT NOT NULL, rivals SMALLINT NOT NULL,
    PRIMARY KEY (day, visitor, time_us, worker, placement)
) {stored_by_key};
CREATE TABLE showings (
    placement TEXT NOT NULL, visitor {blob} NOT NULL, offer TEXT NOT NULL, time_us BIGINT NOT NULL,
    worker BIGINT NOT NULL, PRIMARY KEY (placement, visitor, offer, time_us, worker)
) {stored_by_key};
CREATE TABLE stops (
    placement TEXT NOT NULL, visitor {blob} NOT NULL, offer TEXT NOT NULL, cause TEXT NOT NULL,
    PRIMARY KEY (placement, visitor, offer, cause)
) {stored_by_key};
CREATE TABLE sticky_decisions (
    placement TEXT NOT NULL, visitor {blob} NOT NULL, time_us BIGINT NOT NULL,
    worker BIGINT NOT NULL, slots SMALLINT NOT NULL, PRIMARY KEY (placement, visitor)
) {stored_by_key};
CREATE TABLE rule_terms (
    placement TEXT NOT NULL, offer TEXT NOT NULL, campaign TEXT NOT NULL, cap_us BIGINT,
    stop_after TEXT, min_share DOUBLE PRECISION NOT NULL, PRIMARY KEY (placement, offer, campaign)
) {stored_by_key};

-- Learning early. Placements that had the old defaults now learn their position weights, and train
-- on the usual schedule. An outcome's offer is there for its delay.
ALTER TABLE placements ADD COLUMN learned_weights TEXT NOT NULL DEFAULT '[1.0]';
UPDATE placements SET settings = replace(replace(settings, '"position_weights":[1.0],',
    '"position_weights":null,'), '"retrain_interval_s":300,', '"retrain_interval_s":null,');
ALTER TABLE outcomes ADD COLUMN offer TEXT;
ALTER TABLE trainings ADD COLUMN events BIGINT NOT NULL DEFAULT 0;
CREATE TABLE levels (
    placement TEXT NOT NULL, offer TEXT NOT NULL, model BIGINT NOT NULL,
    observed DOUBLE PRECISION NOT NULL, expected DOUBLE PRECISION NOT NULL,
    exposure DOUBLE PRECISION NOT NULL, on_trial DOUBLE PRECISION NOT NULL,
    revision BIGINT NOT NULL, PRIMARY KEY (placement, offer)
);
CREATE INDEX levels_by_revision ON levels (revision);

-- Purchases and their corrections. See `store/purchases`. What an offer is credited is an outcome.
CREATE TABLE purchases (
    id TEXT PRIMARY KEY, visitor {blob}, time_us BIGINT NOT NULL, received_us BIGINT NOT NULL,
    amount_micros BIGINT NOT NULL, is_correction SMALLINT NOT NULL, open_micros BIGINT NOT NULL,
    offers TEXT NOT NULL, attribution TEXT NOT NULL
);
CREATE INDEX purchases_by_visitor ON purchases (visitor, time_us);
CREATE INDEX purchases_by_arrival ON purchases (received_us);
ALTER TABLE traffic ADD COLUMN purchases BIGINT NOT NULL DEFAULT 0;
ALTER TABLE traffic ADD COLUMN sales_micros BIGINT NOT NULL DEFAULT 0;

-- Campaigns. A total budget is paced from a time, when it had been billed so much.
CREATE TABLE campaigns (
    id TEXT PRIMARY KEY, revision BIGINT NOT NULL, deleted SMALLINT NOT NULL,
    advertiser TEXT NOT NULL, settings TEXT NOT NULL, paced_from_us BIGINT NOT NULL,
    paced_from_micros BIGINT NOT NULL
);
CREATE INDEX campaigns_by_revision ON campaigns (revision);
CREATE INDEX campaigns_by_advertiser ON campaigns (advertiser);
CREATE TABLE campaign_placements (
    placement TEXT NOT NULL, campaign TEXT NOT NULL, revision BIGINT NOT NULL,
    deleted SMALLINT NOT NULL, PRIMARY KEY (placement, campaign)
);
CREATE INDEX campaign_placements_by_campaign ON campaign_placements (campaign);
CREATE INDEX campaign_placements_by_revision ON campaign_placements (revision);
CREATE TABLE campaign_offers (
    campaign TEXT NOT NULL, id TEXT NOT NULL, revision BIGINT NOT NULL, deleted SMALLINT NOT NULL,
    advertiser TEXT NOT NULL, settings TEXT NOT NULL, PRIMARY KEY (campaign, id)
);
CREATE INDEX campaign_offers_by_revision ON campaign_offers (revision);
CREATE INDEX campaign_offers_by_id ON campaign_offers (id);

-- Their bills. `budgets/payers` explains the ledger's accounts.
ALTER TABLE ledger RENAME COLUMN advertiser TO account;
ALTER TABLE ledger ADD COLUMN impressions BIGINT NOT NULL DEFAULT 0;
ALTER TABLE clicks ADD COLUMN campaign TEXT;
ALTER TABLE clicks ADD COLUMN keyword TEXT;
CREATE TABLE impression_charges (
    placement TEXT NOT NULL, time_us BIGINT NOT NULL, worker BIGINT NOT NULL,
    slot SMALLINT NOT NULL, received_us BIGINT NOT NULL, offer TEXT NOT NULL,
    advertiser TEXT NOT NULL, date TEXT NOT NULL, price_micros BIGINT NOT NULL,
    charged_micros BIGINT NOT NULL, campaign TEXT NOT NULL, keyword TEXT,
    PRIMARY KEY (placement, time_us, worker, slot),
    CHECK (charged_micros BETWEEN 0 AND price_micros)
) {stored_by_key};
CREATE TABLE credits (
    revision BIGINT NOT NULL, claim TEXT NOT NULL, id TEXT PRIMARY KEY, reason TEXT NOT NULL,
    received_us BIGINT NOT NULL, advertiser TEXT NOT NULL, date TEXT NOT NULL,
    amount_micros BIGINT NOT NULL, campaign TEXT, placement TEXT, time_us BIGINT, worker BIGINT,
    slot SMALLINT, offer TEXT, keyword TEXT, CHECK (amount_micros > 0)
);
CREATE INDEX credits_by_revision ON credits (revision);
CREATE INDEX credits_by_advertiser ON credits (advertiser, date);
CREATE INDEX credits_by_charge ON credits (placement, time_us);

-- Reports. `store/reporting/sums.py` explains the table. A name that does not apply is empty.
CREATE TABLE report_sums (
    detail SMALLINT NOT NULL, period TEXT NOT NULL, advertiser TEXT NOT NULL,
    digest {blob} NOT NULL, campaign TEXT NOT NULL, placement TEXT NOT NULL, offer TEXT NOT NULL,
    keyword TEXT NOT NULL, shown BIGINT NOT NULL, confirmed BIGINT NOT NULL, clicks BIGINT NOT NULL,
    billed_micros BIGINT NOT NULL, waived_micros BIGINT NOT NULL, purchases BIGINT NOT NULL,
    sales_micros BIGINT NOT NULL, PRIMARY KEY (detail, period, advertiser, digest)
) {stored_by_key};

-- What is left to write of an upload that was accepted. See `store/bulk/steps.py`.
CREATE TABLE upload_steps (
    number BIGINT PRIMARY KEY, accepted_us BIGINT NOT NULL, step {blob} NOT NULL
);

-- The dashboard. Older counts do not say which decisions were empty, so as few as possible were.
ALTER TABLE traffic ADD COLUMN filled BIGINT NOT NULL DEFAULT 0;
ALTER TABLE traffic ADD COLUMN offers_shown BIGINT NOT NULL DEFAULT 0;
UPDATE traffic SET offers_shown = (
    SELECT coalesce(sum(own.shown), 0) FROM traffic AS own WHERE own.offer <> ''
    AND (own.placement, own.span_s, own.start_s, own.group_code)
    = (traffic.placement, traffic.span_s, traffic.start_s, traffic.group_code)
) WHERE offer = '';
UPDATE traffic SET filled = CASE WHEN shown < offers_shown THEN shown ELSE offers_shown END
WHERE offer = '';
CREATE INDEX busiest_offers ON traffic (placement, start_s, shown) WHERE span_s = 86400;
-- An advertiser as it began a `date` on which its time zone or pacing changed.
CREATE TABLE former_advertisers (
    id TEXT NOT NULL, date TEXT NOT NULL, settings TEXT NOT NULL, last_day TEXT NOT NULL,
    PRIMARY KEY (id, date)
)
"""
MIGRATIONS = [_FIRST, _SECOND, _THIRD]


def migrate(store: Store) -> None:
    with store.read() as db:
        if _format(db) == len(MIGRATIONS):
            return
    with store.write("books") as db:
        upgrade(db)


def upgrade(db: Transaction) -> None:
    """It needs `books`, so that nodes that start together take turns."""
    version = _format(db)
    db.define("CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY)")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        for statement in script.split(";"):
            db.define(statement)
        if script is _THIRD:
            bracket_marked_keywords(db)
            visits.index_log(db)
            old_log.count_log(db)
        db.insert("migrations", [(number,)])


def _format(db: Transaction) -> int:
    if "migrations" not in db.tables():
        return 0
    (version,) = db.one("SELECT coalesce(max(number), 0) FROM migrations")
    if version > len(MIGRATIONS):
        raise AdgroveError(
            f"The store has format {version}, which is newer than this adgrove reads "
            f"({len(MIGRATIONS)}). Upgrade adgrove."
        )
    return int(version)
