"""Publish/subscribe whose brokers cannot read, safe against quantum computers.

`Client` publishes and reads as one member, and `aio.Client` does the same under asyncio. `Authority` runs a zone,
and `sandbox()` starts a whole one for a test or a notebook. `pre`, `checked`, `bgv`, `nev` and `abe` are the
schemes alone.
"""

from . import _native, abe, aio, bgv, checked, nev, pre
from ._authority import Authority
from ._blocking import Client, Contributor, Publisher, Subscription
from ._columns import columns
from ._data import Bucket, Field, Gap, GapWarning, Topic, Totals, Window
from ._errors import DeniedError, Error, GoneError, InvalidError, Reason, TamperedError, UnavailableError
from ._home import join
from ._native import Message, Receipt
from ._sandbox import Sandbox, sandbox

__version__ = _native.VERSION

__all__ = [
    "Authority",
    "Bucket",
    "Client",
    "Contributor",
    "DeniedError",
    "Error",
    "Field",
    "Gap",
    "GapWarning",
    "GoneError",
    "InvalidError",
    "Message",
    "Publisher",
    "Reason",
    "Receipt",
    "Sandbox",
    "Subscription",
    "TamperedError",
    "Topic",
    "Totals",
    "UnavailableError",
    "Window",
    "abe",
    "aio",
    "bgv",
    "checked",
    "columns",
    "join",
    "nev",
    "pre",
    "sandbox",
]
