"""How readily a shown offer could have stood one slot away. Position weights rest on it."""

from msgspec import Struct


class Mobility(Struct, array_like=True, gc=False):
    down: float  # The chance that this slot's draw would have left it for the next.
    up: float  # Its chance in the draw for the slot above, over its chance in this one.
