"""Why a candidate was or was not shown."""

from enum import IntEnum, auto


class Reason(IntEnum):
    """Where a candidate stands. `explain` gives the name in lower case."""

    OUTRANKED = 0  # Still in the running, so if it is not shown, it lost the draw.
    PAUSED = auto()
    NOT_STARTED = auto()
    ENDED = auto()
    NOT_ELIGIBLE = auto()
    CONDITION_NOT_MET = auto()
    NO_VISITOR_ID = auto()
    STOPPED_AFTER_CLICK = auto()
    STOPPED_AFTER_PURCHASE = auto()
    CAP_REACHED = auto()
    CAMPAIGN_PAUSED = auto()
    CAMPAIGN_NOT_STARTED = auto()
    CAMPAIGN_ENDED = auto()
    CAMPAIGN_NEGATIVE_KEYWORD = auto()
    NEGATIVE_KEYWORD = auto()
    NO_BID = auto()
    BELOW_RESERVE = auto()
    ADVERTISER_INACTIVE = auto()
    BUDGET_SPENT = auto()
    BUDGET_HELD = auto()
    AHEAD_OF_PACE = auto()
    TOTAL_BUDGET_SPENT = auto()
    CAMPAIGN_BUDGET_SPENT = auto()
    CAMPAIGN_BUDGET_HELD = auto()
    CAMPAIGN_AHEAD_OF_PACE = auto()
    OTHER_LISTING = auto()
    ADVERTISER_ALREADY_SHOWN = auto()
    OUTBID = auto()
    BEHIND_PAID_OFFERS = auto()
    HELD_OUT = auto()
    STICKY = auto()
    SHOWN = auto()


IN_THE_RUNNING = Reason.OUTRANKED.value
WORDS = {
    Reason.OUTRANKED: "Lost the draw",
    Reason.PAUSED: "Paused",
    Reason.NOT_STARTED: "Not started yet",
    Reason.ENDED: "Ended",
    Reason.NOT_ELIGIBLE: "Not eligible",
    Reason.CONDITION_NOT_MET: "The context does not meet its condition",
    Reason.NO_VISITOR_ID: "Its cap or stop needs a visitor id",
    Reason.STOPPED_AFTER_CLICK: "The visitor has clicked it",
    Reason.STOPPED_AFTER_PURCHASE: "The visitor has made a purchase",
    Reason.CAP_REACHED: "The visitor has seen it as often as its cap allows",
    Reason.CAMPAIGN_PAUSED: "Its campaign is paused",
    Reason.CAMPAIGN_NOT_STARTED: "Its campaign has not started yet",
    Reason.CAMPAIGN_ENDED: "Its campaign has ended",
    Reason.CAMPAIGN_NEGATIVE_KEYWORD: "The query has one of its campaign's negative keywords",
    Reason.NEGATIVE_KEYWORD: "The query has one of its negative keywords",
    Reason.NO_BID: "No bid on this query",
    Reason.BELOW_RESERVE: "Its bid is below the reserve",
    Reason.ADVERTISER_INACTIVE: "Its advertiser is paused",
    Reason.BUDGET_SPENT: "Today's budget cannot pay for a click",
    Reason.BUDGET_HELD: "The rest of the budget is held for late clicks",
    Reason.AHEAD_OF_PACE: "Its spend is ahead of the even pace",
    Reason.TOTAL_BUDGET_SPENT: "Its campaign's total budget is spent",
    Reason.CAMPAIGN_BUDGET_SPENT: "Its campaign's budget for today is spent",
    Reason.CAMPAIGN_BUDGET_HELD: "The rest of its campaign's budget is held for ads already shown",
    Reason.CAMPAIGN_AHEAD_OF_PACE: "Its campaign's spend is ahead of the even pace",
    Reason.OTHER_LISTING: "Another of its campaigns stands for it",
    Reason.ADVERTISER_ALREADY_SHOWN: "Its advertiser already has a slot",
    Reason.OUTBID: "Outbid at any plausible click rate",
    Reason.BEHIND_PAID_OFFERS: "Offers with a bid or a value come first",
    Reason.HELD_OUT: "The visitor gets the baseline",
    Reason.STICKY: "The visitor's last offer is repeated",
    Reason.SHOWN: "Shown",
}
