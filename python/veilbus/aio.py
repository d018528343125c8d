"""The client for asyncio. It has the same classes as the blocking one, whose docstrings say what they do."""

from ._aio_client import Client
from ._aio_publish import Contributor, Publisher, Receipt
from ._aio_subscribe import Message, Subscription

__all__ = ["Client", "Contributor", "Message", "Publisher", "Receipt", "Subscription"]
