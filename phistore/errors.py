"""The errors that a user can act on."""

import math


class PhistoreError(Exception):
    """Bad input or a damaged store. The message is one line: the value or file, the cause and the remedy."""


class DamagedError(PhistoreError):
    """A file of a store is not what its manifest says."""

    @classmethod
    def of(cls, path: object, cause: str) -> "DamagedError":
        return cls(f"{path} is damaged: {cause}. Restore it from a copy, or delete the artifact and make it again.")


class HandedOver(Exception):
    """A job was left with a runner that does not report back, so the command has no result yet. This is no fault."""


def require_range(option: str, value: float | None, low: float, high: float = math.inf) -> None:
    """Refuse a number outside [low, high]. None stands for an option that was not given."""
    if value is not None and not (low <= value <= high and math.isfinite(value)):
        expected = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise PhistoreError(f"{option} is {value}; it must be {expected}.")


def require_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise PhistoreError(f"{option} is {value!r}; choose from {', '.join(choices)}.")
