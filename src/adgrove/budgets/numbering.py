"""Names' rows in a table that items come to and go from."""

# A retired name keeps its row for this long, so that requests on their way and the day's bill stay
# right, even if the name comes back.
RETIRED_S = 2 * 86_400


class Numbering:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._retired_s: dict[str, float] = {}  # The oldest first.
        self._free: list[int] = []

    def number(self, name: str) -> int:
        """Return the name's number. A new name gets a free one, or else the next."""
        if (number := self.numbers.get(name)) is None:
            number = self.numbers[name] = self._free.pop() if self._free else len(self.numbers)
        return number

    def keep(self, name: str) -> None:
        self._retired_s.pop(name, None)

    def retire(self, name: str, now_s: float) -> list[int]:
        """Return the numbers that earlier names now give up."""
        if name in self.numbers:
            self._retired_s.setdefault(name, now_s)
        freed = []
        while (oldest := next(iter(self._retired_s), None)) is not None:
            if now_s - self._retired_s[oldest] < RETIRED_S:
                break
            del self._retired_s[oldest]
            freed.append(self.numbers.pop(oldest))
        self._free += freed
        return freed
