"""The three kinds of record, and the names of their fields."""

from enum import StrEnum


class Kind(StrEnum):
    """A feed's kind, which is also the name of its table in the `ods` schema."""

    CANDLES = "candles"
    TRADES = "trades"
    QUOTES = "quotes"

    @property
    def singular(self) -> str:
        return self.value.removesuffix("s")

    @property
    def time_field(self) -> str:
        return {"candles": "open_time", "trades": "executed_at", "quotes": "received_at"}[self.value]

    @property
    def decimals(self) -> tuple[str, ...]:
        """The fields that are exact decimals."""
        return {
            "candles": (
                *("open", "high", "low", "close", "volume"),
                *("adj_close", "quote_volume", "taker_buy_volume"),
            ),
            "trades": ("price", "size"),
            "quotes": ("bid", "ask", "bid_size", "ask_size"),
        }[self.value]
