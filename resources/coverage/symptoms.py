"""What exactly a rule saw. Rules read the symptom and its figures, and only people read the sentence."""

from enum import StrEnum, auto


class Symptom(StrEnum):
    """The values are stored in the ledger."""

    NONE = ""
    # Of prices
    STEP = auto()
    WIDE_RANGE = auto()
    ODD_OPEN = auto()
    NO_PRICE = auto()
    NOT_POSITIVE = auto()
    HIGH_BELOW_LOW = auto()
    NEGATIVE_VOLUME = auto()
    MISREAD = auto()  # most of the symbol's records have one such flaw
    FAR_OFF = auto()
    # Of the prices that follow a step
    RETURNS = auto()
    STAYS = auto()
    TO_AND_FRO = auto()
    EITHER_SCALE = auto()
    ONE_SIDE = auto()
    AFTER_JUMP = auto()
    # Of time with too few records
    NO_RECORDS = auto()
    FLAT_BARS = auto()
    LATE_START = auto()
    EARLY_STOP = auto()
    LOST_VOLUME = auto()
    REFUSED = auto()  # another feed's bars did not fill it
    OUT_OF_REACH = auto()  # of a feed of actions, so that nobody has asked for it
    # Of time that was not recorded
    NO_RECORDING = auto()
    IDS_JUMP = auto()
    UNREADABLE_LINE = auto()
    # Of records that disagree
    BAR_TWICE = auto()
    TICK_TWICE = auto()
    PARTLY_AGREE = auto()
    PARTLY_AS_BEFORE = auto()
    RESTAMPED = auto()
    MANY_LOST = auto()
    REWRITTEN = auto()
    ALL_TWICE = auto()
    FILES_DIFFER = auto()
    CHANGED_LATER = auto()
    NO_CONDITIONS = auto()
    ROUND_LOTS = auto()
    REBASED_CLOSE = auto()
    REBASED_ADJ_CLOSE = auto()
    # Of a book that is not known
    NO_SNAPSHOT = auto()
    CONNECTING = auto()  # the moment before a day's first snapshot, which is no gap
    LOST_MESSAGES = auto()
    BOOK_STOPS = auto()
    NOT_FOLLOWING = auto()
    BAD_LEVEL = auto()
    # Of a book that is in doubt
    CROSSED = auto()
    UNLIKE_SNAPSHOT = auto()
    UNLIKE_QUOTES = auto()
    # Of actions
    SPLIT_UNSEEN = auto()
    PAYMENT_UNSEEN = auto()
    OTHER_CURRENCY = auto()
    TINY_PAYMENT = auto()
    ACTION_TWICE = auto()
    PRICE_BEFORE_SPLIT = auto()
    ADJUSTED_CLOSE = auto()
    PROCEEDS_TOO_HIGH = auto()
    TRADES_ON = auto()


LASTING_STEPS = (Symptom.STAYS, Symptom.TO_AND_FRO, Symptom.EITHER_SCALE, Symptom.ONE_SIDE)
# Each is formatted with a flag's `details`, `size` and `source`.
SENTENCES = {
    Symptom.NONE: "",
    Symptom.STEP: "from {0:.7g} to {1:.7g}",
    Symptom.WIDE_RANGE: "a low of {0:.7g} and a high of {1:.7g}",
    Symptom.ODD_OPEN: "from {0:.7g} to an open of {1:.7g}",
    Symptom.NO_PRICE: "no price",
    Symptom.NOT_POSITIVE: "a price of {0:.10g}",
    Symptom.HIGH_BELOW_LOW: "a high below its low",
    Symptom.NEGATIVE_VOLUME: "a volume below zero",
    Symptom.MISREAD: "{0}, as in most of its records",
    Symptom.FAR_OFF: "a price of {0:.7g}, where the others lie within {1:.7g} of zero",
    Symptom.RETURNS: "from {0:.7g} to {1:.7g}, and back",
    Symptom.STAYS: "from {0:.7g} to {1:.7g}, and not back",
    Symptom.TO_AND_FRO: "from {0:.7g} to {1:.7g}, and then to and fro",
    Symptom.EITHER_SCALE: "from {0:.7g} to {1:.7g}, and back, but either scale may be the wrong one",
    Symptom.ONE_SIDE: "from {0:.7g} to {1:.7g} at {2}, so one side of it may be in another unit",
    Symptom.AFTER_JUMP: "from {0:.7g} to {1:.7g} at {2}, and not back, so later prices may be wrong",
    Symptom.NO_RECORDS: "no records",
    Symptom.FLAT_BARS: "flat bars with no volume",
    Symptom.LATE_START: "its source begins only after that, and is never silent for over {0} elsewhere",
    Symptom.EARLY_STOP: "its source stops before that, and is never silent for over {0} elsewhere",
    Symptom.LOST_VOLUME: "{source} has volume that these trades lack",
    Symptom.REFUSED: "{0}",
    Symptom.NO_RECORDING: "No recording runs through that time.",
    Symptom.IDS_JUMP: "The ids of {0} jump from {1} to {2}, so messages were lost.",
    Symptom.UNREADABLE_LINE: "Line {0} of {source} cannot be read.",
    Symptom.BAR_TWICE: "given twice, with different values",
    Symptom.TICK_TWICE: "one {0} is given twice, with different values",
    Symptom.PARTLY_AGREE: "its sources only partly agree",
    Symptom.PARTLY_AS_BEFORE: "its source only partly agrees with what it gave before",
    Symptom.RESTAMPED: "two sources give the same trades at different times",
    Symptom.MANY_LOST: "its file has lost {0}, too many to retract",
    Symptom.REWRITTEN: "its file was written anew with other times or prices, and has no match for {0}",
    Symptom.ALL_TWICE: "its source has no ids, and gives every tick twice",
    Symptom.FILES_DIFFER: "{0} has the {1} {2:.10g} where {3} has {4:.10g}",
    Symptom.CHANGED_LATER: "its source later gave other values",
    Symptom.NO_CONDITIONS: (
        "they were stored without their sale conditions, so bars count trades that they should not"
    ),
    Symptom.ROUND_LOTS: "their sizes were stored in round lots, and are now loaded as shares",
    Symptom.REBASED_CLOSE: (
        "the close of later bars was restated at {size:.6g} times, and of these it was not"
    ),
    Symptom.REBASED_ADJ_CLOSE: (
        "the adj_close of later bars was restated at {size:.6g} times, and of these it was not"
    ),
    Symptom.NO_SNAPSHOT: "A book is known only from a snapshot on.",
    Symptom.CONNECTING: "The day's first snapshot had not come yet.",
    Symptom.LOST_MESSAGES: "Messages were lost, so the book is not known until the next snapshot.",
    Symptom.BOOK_STOPS: "The messages stop, so the book is not known until the next snapshot.",
    Symptom.NOT_FOLLOWING: "A file begins with no snapshot, or its records show that some are lacking.",
    Symptom.BAD_LEVEL: "A level lacks its side, price or size, or has a size below zero.",
    Symptom.CROSSED: "its best bid stays at or above its best ask",
    Symptom.UNLIKE_SNAPSHOT: "the snapshot at the end of that time differs from it at {size:g} of its prices",
    Symptom.UNLIKE_QUOTES: "its top is not the quote that {source} has at the same update id",
    Symptom.SPLIT_UNSEEN: (
        "a split of {0:.6g} for 1 is on record, and the close went from {1:.7g} to {2:.7g}, "
        'though prices = "{3}"'
    ),
    Symptom.PAYMENT_UNSEEN: (
        'a payment of {0:.6g} is on record, and the close went from {1:.7g} to {2:.7g}, though prices = "{3}"'
    ),
    Symptom.OTHER_CURRENCY: "a payment is in {0}, and the prices in {1}, unless their currency is set",
    Symptom.TINY_PAYMENT: (
        "a dividend of {0:.6g} at a close of {1:.7g} may be in whole units and the prices in hundredths, "
        "unless their currency is set"
    ),
    Symptom.ACTION_TWICE: "a {0} of {1:.6g} is on record for {2} too, so it may be a repeat",
    Symptom.PRICE_BEFORE_SPLIT: (
        "it holds a price from before the split of {0:.6g} for 1, {1:.7g}, and closes at {2:.7g}"
    ),
    Symptom.ADJUSTED_CLOSE: "the vendor's adjusted close shows {0}, and {1} has {2}",
    Symptom.PROCEEDS_TOO_HIGH: "a delisting that pays {0:.6g} is on record, and the last close was {1:.7g}",
    Symptom.TRADES_ON: "a delisting is on record for {0}, and it trades on",
}
