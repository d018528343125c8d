"""Making a member's home."""

from pathlib import Path

from . import _native
from ._options import PathLike


def join(zone_file: PathLike, *, name: str, home: PathLike, passphrase: str | None = None) -> Path:
    """Makes a new home with new keys, for the zone of this `zone.pub`. It needs no network.

    Returns the path of the card. The member can act once the authority has added that, or after `Client.redeem`.
    """
    _native.Client.join(home, Path(zone_file).read_text("utf-8"), name, passphrase)
    return Path(home, "card.pub")
