"""Format 3: keys, comparisons, rules, levels, purchases, campaigns and reports."""

SCRIPT = """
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
CREATE TABLE sharded_journal (
    shard SMALLINT NOT NULL, nonce BIGINT NOT NULL, entry {blob} NOT NULL,
    PRIMARY KEY (shard, nonce)
);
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
-- All-time totals, under the span `traffic.ALL_TIME_S`.
INSERT INTO traffic SELECT placement, 1099511627776, 0, offer, group_code, sum(shown),
    sum(confirmed), sum(clicks), sum(invalid), sum(amount), sum(billed_micros), sum(waived_micros),
    sum(purchases), sum(sales_micros), sum(filled), sum(offers_shown)
FROM traffic WHERE span_s = 86400 GROUP BY placement, offer, group_code;
CREATE INDEX busiest_offers ON traffic (placement, start_s, shown) WHERE span_s = 86400;
-- An advertiser as it began a `date` on which its time zone or pacing changed.
CREATE TABLE former_advertisers (
    id TEXT NOT NULL, date TEXT NOT NULL, settings TEXT NOT NULL, last_day TEXT NOT NULL,
    PRIMARY KEY (id, date)
)
"""
