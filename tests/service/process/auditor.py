"""Checks a store against the answers that a load got, with none of the billing code."""

from collections import Counter
from decimal import Decimal

from adgrove.service.tokens import key_of

BUDGETS = {"small": "3.00", "large": "1000000", "wide": "1000000"}
DIRECT_BID = "0.07"  # Each advertiser but `wide` has an offer of its own name.
# Each has one offer, with this bid. An advertiser's campaigns all list the same one.
CAMPAIGNS = {
    "daily": ("0.13", {"advertiser": "large", "daily_budget": "1.50"}),
    "total": ("0.11", {"advertiser": "large", "total_budget": "1.20"}),
    "shared": ("0.09", {"advertiser": "small"}),
    "signs": ("170", {"advertiser": "wide", "total_budget": "2.00", "charge": "thousand"}),
    "endless": ("70", {"advertiser": "wide", "charge": "thousand"}),
}
# Each takes over when the one before it is spent, so that budgets keep ending during the kills.
LADDER = [f"rung{number}" for number in range(30)]
CAMPAIGNS |= {
    name: (f"0.{1000 - number:04}", {"advertiser": "large", "total_budget": "4.00"})
    for number, name in enumerate(LADDER)
}
ORDER = {"order": "10.00", "refund": "-3.00"}


def micros(amount):
    return int(Decimal(amount) * 10**6)


def slot_of(token):
    name, slot, *_ = token.split(".")
    return (*key_of(name), int(slot))


def limits():
    """Return each limited account's budget."""
    found = dict(BUDGETS)
    for name, (_, terms) in CAMPAIGNS.items():
        account = f"{terms['advertiser']}/{name}"
        found |= {account: terms.get("daily_budget"), f"{account}/total": terms.get("total_budget")}
    return {account: micros(amount) for account, amount in found.items() if amount}


def audit(load, store):
    """Return the faults found, by kind."""
    with store.read() as db:
        stored = set(db.rows("SELECT placement, time_us, worker FROM decisions"))
        columns = "placement, time_us, worker, slot, advertiser, campaign, date, charged_micros"
        clicks, impressions = (
            {row[:4]: row[4:] for row in db.rows(f"SELECT {columns} FROM {table}")}
            for table in ("clicks", "impression_charges")
        )
    faults = Counter()
    faults["lost decision"] = sum(key_of(name) not in stored for name in load.decisions)
    faults.update(audit_charges(load, load.clicks, clicks, "click"))
    faults.update(audit_charges(load, load.impressions, impressions, "thousand"))
    charges = [*clicks.values(), *impressions.values()]
    faults.update(audit_ledger(load, store, charges))
    faults.update(audit_credits(load, store, clicks | impressions))
    stats = load.server.ok("GET", "placements/p/stats")
    confirmed = sum(own["confirmed"] for own in stats["offers"].values())
    counts = (len(stored), len(clicks), len(load.impressions))
    faults["wrong rollup"] += (stats["decisions"], stats["clicks"], confirmed) != counts
    faults.update(audit_purchases(load, store, stats))
    return +faults


def audit_charges(load, reports, rows, kind):
    faults = Counter({f"no {kind}": not reports})
    for token, answers in reports.items():
        if (row := rows.get(slot_of(token))) is None:
            faults[f"lost {kind}"] += 1
            continue
        _, campaign, _, charged = row
        bid, terms = CAMPAIGNS.get(campaign, (DIRECT_BID, {}))
        price = micros(bid) // {"click": 1, "thousand": 1000}[kind]
        faults["above the bid"] += charged > price * (terms.get("charge", "click") == kind)
        faults["wrong payer"] += campaign != load.campaigns[token]
        firsts = [own for own in answers if own["status"] != "duplicate"]
        faults["counted twice"] += len(firsts) > 1
        faults["wrong charge"] += any(micros(own["charged"]) != charged for own in firsts)
    return faults


def audit_ledger(load, store, charges):
    faults, totals = Counter(), Counter()
    for advertiser, campaign, date, charged in charges:
        totals[advertiser, date] += charged
        if campaign:
            totals[f"{advertiser}/{campaign}", date] += charged
            totals[f"{advertiser}/{campaign}/total", "total"] += charged
    with store.read() as db:
        rows = db.rows("SELECT account, date, billed_micros FROM ledger")
    faults["wrong bill"] += +totals != +Counter({row[:2]: row[2] for row in rows})
    unreached = set()
    for account, limit in limits().items():
        most = max((sum for (own, _), sum in totals.items() if own == account), default=0)
        faults["past budget"] += most > limit
        if limit < micros(1000) and most < limit - micros("0.17"):
            unreached.add(account)
    # Or the load would not have tested them. How far it gets down the ladder depends on timing.
    rungs = {f"large/{name}/total" for name in LADDER}
    faults.update(f"{account} not reached" for account in unreached - rungs)
    faults["few rungs reached"] += len(rungs - unreached) < len(rungs) // 3
    for name in BUDGETS:
        for day in load.server.ok("GET", f"advertisers/{name}/statement")["days"]:
            faults["wrong statement"] += micros(day["billed"]) != totals[name, day["date"]]
    reported, by_payer = Counter(), Counter()
    for row in load.server.ok("GET", "report?by=advertiser,campaign,day")["rows"]:
        reported[row["advertiser"], row["campaign"], row["day"]] = micros(row["billed"])
    for advertiser, campaign, date, charged in charges:
        by_payer[advertiser, campaign, date] += charged
    faults["wrong report"] += +reported != +by_payer
    return faults


def audit_credits(load, store, charges):
    with store.read() as db:
        rows = db.rows("SELECT placement, time_us, worker, slot, amount_micros FROM credits")
    owed = [(*slot, charges[slot][-1]) for slot in map(slot_of, load.credits) if slot in charges]
    faults = Counter({"wrong credits": not owed or sorted(owed) != sorted(rows)})
    credited = micros(load.server.ok("GET", "report")["total"]["credited"])
    stated = (load.server.ok("GET", f"advertisers/{name}/statement")["total"] for name in BUDGETS)
    faults["wrong statement"] += credited != sum(micros(own["credited"]) for own in stated)
    faults["wrong report"] += credited != sum(row[-1] for row in owed)
    for answers in load.credits.values():
        faults["credited twice"] += sum(own.get("status") == "credited" for own in answers) > 1
        faults["refused credit"] += any("error" in own for own in answers)
    return faults


def audit_purchases(load, store, stats):
    with store.read() as db:
        stored = {name for (name,) in db.rows("SELECT id FROM purchases")}
        sql = "SELECT placement, time_us, worker, slot, amount_micros FROM outcomes"
        outcomes = Counter(db.rows(f"{sql} WHERE kind IN ('purchase', 'correction')"))
    faults, promised = Counter(), Counter()
    for name, answers in load.purchases.items():
        faults["lost purchase"] += name not in stored
        faults["purchase counted twice"] += sum(own["status"] == "recorded" for own in answers) > 1
        faults["answers differ"] += any(a["credited"] != answers[0]["credited"] for a in answers)
        for own in answers[0]["credited"]:
            promised[*key_of(own["decision"]), own["slot"] - 1, Decimal(own["amount"]) * 10**6] += 1
    faults["wrong credit"] += promised != outcomes
    orders, offers = len(load.purchases) // len(ORDER), stats["offers"].values()
    sales = orders * sum(map(Decimal, ORDER.values()))
    counted = sum(own["purchases"] for own in offers), sum(Decimal(own["sales"]) for own in offers)
    faults["wrong sales"] += not orders or counted != (orders, sales)
    return faults
