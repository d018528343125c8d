"""The client for asyncio. It has the same classes as the blocking one, whose docstrings say what they do."""

from ._aio_client import Client
from ._aio_publish import Contributor, Publisher
from ._aio_subscribe import Subscription
from ._native import AsyncMessage as Message
from ._native import AsyncReceipt as Receipt

__all__ = ["Client", "Contributor", "Message", "Publisher", "Receipt", "Subscription"]
