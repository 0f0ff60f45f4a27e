"""There is no set-up to carry over."""

from fleet.drivers.carry import Carried


def carry_over(carried: Carried) -> None:
    carried.billing, carried.endpoints = "unknown", None
