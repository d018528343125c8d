"""The exceptions."""


class Error(Exception):
    """Any failure of Veilbus. `hint` is the next step, where one is known."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint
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
