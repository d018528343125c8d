"""The exceptions, and the reasons that tell their causes apart."""

from enum import StrEnum


class Reason(StrEnum):
    """The particular cause of an `Error`, for a program to act on. Later releases may add more."""

    REPLAY = "replay"
    """Genuine messages came again, out of order, or from an epoch that had ended."""
    GAP = "gap"
    """Messages, or chunks of one, are missing, and neither retention nor the grant explains that."""
    STRIKE = "strike"
    """A capsule did not hold the key that was signed, or is not tried because an earlier one did not."""
    KEY_RETIRED = "key_retired"
    """The reader's key has had all its strikes, and opens nothing until the authority reissues it."""
    ALTERED = "altered"
    """A signature, seal or encoding is wrong, or a signed object turned up where it does not belong."""
    DAMAGED = "damaged"
    """A disk or a file no longer holds what was stored in it. Of the broker's disk, this is the broker's word."""
    ROLLBACK = "rollback"
    """A log or a chain is shorter than it was, or differs from what was read before."""
    FORK = "fork"
    """The authority has signed two different statements for one place in a chain."""
    PROTOCOL_VIOLATION = "protocol_violation"
    """The broker sent something that the protocol does not allow at that point."""
    IMPOSSIBLE_TOTALS = "impossible_totals"
    """No readings within an aggregate topic's ranges have the totals of this window."""
    WINDOW_FULL = "window_full"
    """The open window of an aggregate topic has no room for these readings."""
    FENCED = "fenced"
    """Another process has written under the same id, so this publisher is stopped."""
    OTHER_INPUT = "other_input"
    """The messages that are stored under this id are not the start of this input."""
    EPOCH_EXPIRED = "epoch_expired"
    """The authority has not confirmed the topic's epoch within its expiry, by this machine's clock."""
    DISK_FULL = "disk_full"
    """The broker's disk is down to its reserve, so it takes no messages."""
    OTHER_ZONE = "other_zone"
    """A file belongs to another zone than the home."""


class Error(Exception):
    """Any failure of Veilbus. `hint` is the next step and `reason` the particular cause, where one is known."""

    def __init__(self, message: str, hint: str | None = None, reason: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint
        self.reason = None if reason is None else Reason(reason)
        if hint:
            self.add_note(f"hint: {hint}")


class InvalidError(Error, ValueError):
    """The caller gave a wrong value."""


class DeniedError(Error):
    """The authority has not allowed this, or no longer does."""


class TamperedError(Error):
    """Something signed, sealed or stored was altered or damaged."""


class UnavailableError(Error):
    """No broker could do this in time; trying again may work."""


class GoneError(Error):
    """The message is not in the log, or no longer is."""
