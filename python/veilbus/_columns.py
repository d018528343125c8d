"""Messages as the columns of a table."""

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._arguments import wrong_type
from ._errors import InvalidError
from ._native import BaseMessage

ATTRIBUTES = (
    "topic",
    "seq",
    "time",
    "publisher",
    "zone",
    "subject",
    "name",
    "headers",
    "attributes",
    "size",
    "is_late",
    "payload",
    "text",
)
USUAL_ATTRIBUTES = ("seq", "time", "publisher", "subject", "payload")
# Python's collector starts once 700 more containers live than before. Fewer records than that never start it.
CHUNK_MESSAGES = 256


def columns(
    messages: Iterable[BaseMessage],
    /,
    *attributes: str,
    decode: Callable[[bytes], Mapping[str, Any]] | None = None,
    **renamed: str,
) -> dict[str, list[Any]]:
    """Reads messages to their end, and gives a list for each column, as `pandas.DataFrame` takes them.

    attributes: the attributes of a message that become columns, such as `"seq"`. `sent="time"` gives one another
        name. With none and no `decode`, they are `seq`, `time`, `publisher`, `subject` and `payload`.
    decode: turns a payload into a record, as `json.loads` does. Each field of any record becomes a column, which has
        `None` where a record lacks it.
    """
    if decode is not None and not callable(decode):
        raise wrong_type("decode", "a function", decode)
    if not isinstance(messages, Iterable):
        raise wrong_type("messages", "a list of messages or a blocking subscription", messages)
    if not attributes and not renamed and decode is None:
        attributes = USUAL_ATTRIBUTES
    for attribute in *attributes, *renamed.values():
        if attribute not in ATTRIBUTES:
            raise InvalidError(f"a message has no attribute {attribute!r}; it has {', '.join(ATTRIBUTES)}")
    sources = {attribute: attribute for attribute in attributes} | renamed

    table: dict[str, list[Any]] = {name: [] for name in sources}
    fields: dict[str, list[Any]] = {}
    rows = 0
    remaining = iter(messages)
    while chunk := list(itertools.islice(remaining, CHUNK_MESSAGES)):
        if not isinstance(chunk[0], BaseMessage):
            raise wrong_type("each of the messages", "a message", chunk[0])
        for name, attribute in sources.items():
            table[name].extend(map(operator.attrgetter(attribute), chunk))
        if decode is not None:
            _add_records(fields, rows, _decoded(chunk, decode))
            _refuse_shared_names(sources, fields)
        rows += len(chunk)
    return table | fields


def _decoded(messages: list[Any], decode: Callable[[bytes], object]) -> list[Mapping[str, Any]]:
    records: list[Mapping[str, Any]] = []
    for message in messages:
        try:
            record = decode(message.payload)
        except Exception as failure:
            failure.add_note(f"while decoding message {message.seq} of {message.topic}")
            raise
        if not isinstance(record, (dict, Mapping)):
            raise wrong_type(f"the record of message {message.seq} of {message.topic}", "a mapping", record)
        records.append(record)
    return records


def _add_records(fields: dict[str, list[Any]], rows: int, records: list[Mapping[str, Any]]) -> None:
    """Each list in `fields` has `rows` values so far."""
    for name in dict.fromkeys(itertools.chain.from_iterable(records)):
        if name not in fields:
            fields[name] = [None] * rows
    for name, values in fields.items():
        values.extend([record.get(name) for record in records])


def _refuse_shared_names(sources: dict[str, str], fields: dict[str, list[Any]]) -> None:
    for name, attribute in sources.items():
        if name in fields:
            raise InvalidError(
                f"the column {name!r} would be both a record's field and the message's {attribute}",
                f'give the attribute another name, as in `message_{attribute}="{attribute}"`',
            )
