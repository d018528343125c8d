"""A zone's authority."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypeVar

from . import _command, _native
from ._arguments import expect, integer, listed, optional_text, positional, text
from ._errors import InvalidError
from ._home import read_zone_file
from ._options import PathLike
from ._wait import block, finish

T = TypeVar("T")

Names: TypeAlias = str | Sequence[str]
Row: TypeAlias = dict[str, Any]


class Authority:
    """The authority whose secrets are in `home`. `broker` is an address to use in place of the zone's.

    Each method does what the `veilbus` command of the same meaning does, within this process, and returns once the
    change is in force. `options` are that command's: `retain="30d"` is `--retain 30d`, `True` is a bare flag, and a
    list repeats its option. Listings are what `--json` prints. Warnings are `UserWarning`s.
    """

    def __init__(self, home: PathLike, *, passphrase: str | None = None, broker: str | None = None) -> None:
        self.home = Path(home).absolute()
        self._passphrase = passphrase
        self._broker = broker

    @classmethod
    def init(
        cls, home: PathLike, *, zone: str, broker: str | list[str], passphrase: str | None = None
    ) -> Self:
        """Founds a zone whose broker will be at `HOST:PORT`."""
        authority = cls(home, passphrase=passphrase)
        _result(authority._sdk().found(text("zone", zone), listed("broker", broker)))
        return authority

    @property
    def zone_file(self) -> Path:
        """The `zone.pub` that members join with."""
        return self.home / "zone.pub"

    def run(self, command: str, /, *arguments: PathLike, **options: object) -> str:
        """Runs any command in this home and returns its output, as in `run("store copy", "srv", "zone.backup")`.

        This method alone starts a process. Its exceptions have no `reason`.
        """
        return _command.run(_command.words(command, self.home, arguments, options), self._passphrase)

    def new_broker(self, home: PathLike, *, broker: str | None = None, **options: object) -> None:
        """Makes the home in which `veilbus broker` runs, as in `new_broker("edge", relay=True, lease="10s")`."""
        _result(self._sdk(broker).add_broker(home, _command.flags(options)))

    def remove_broker(self, name: str) -> None:
        """Shuts a broker out, which starts a new epoch on every topic."""
        _result(self._sdk().remove_broker(text("name", name)))

    def add_address(self, address: str) -> None:
        """Adds a `HOST:PORT` at which the broker answers."""
        _result(self._sdk().add_address(text("address", address)))

    def remove_address(self, address: str) -> None:
        """Removes one of the broker's addresses."""
        _result(self._sdk().remove_address(text("address", address)))

    def add_members(
        self, *cards: PathLike, fingerprint: Names | None = None, broker: str | None = None
    ) -> None:
        """Adds the members whose `card.pub` files these are. If any `fingerprint` is given, each card needs one."""
        paths = positional("member add", cards)
        _result(self._sdk(broker).add_members(paths, listed("fingerprint", fingerprint)))

    def remove_members(self, *names: str) -> None:
        """Revokes all their grants, and removes them."""
        _result(self._sdk().remove_members(positional("member remove", names)))

    def replace_member(self, name: str, card: PathLike, *, fingerprint: str | None = None) -> None:
        """Revokes a member's card, and grants the same to its new one."""
        _result(
            self._sdk().replace_member(text("name", name), card, optional_text("fingerprint", fingerprint))
        )

    def add_to_team(self, team: str, *members: str) -> None:
        """Puts members in a team, which is made if it is new. They get all that `@team` has been granted."""
        _result(self._sdk().add_to_team(text("team", team), _names("team add", members)))

    def remove_from_team(self, team: str, *members: str) -> None:
        """Takes members out of a team, and revokes what they had only through it."""
        _result(self._sdk().remove_from_team(text("team", team), _names("team remove", members)))

    def delete_team(self, team: str) -> None:
        """Revokes a team's grants, and forgets it."""
        _result(self._sdk().delete_team(text("team", team)))

    def invite(self, *, broker: str | None = None, **options: object) -> str:
        """Makes a token for `Client.redeem`, as in `invite(uses=500, grant="vitals:publish")`."""
        return _result(self._sdk(broker).invite(_command.flags(options)))

    def withdraw_invitation(self, id: str) -> None:
        """Lets nobody else in with the token whose `id` is in `invitations()`. Those who came stay."""
        _result(self._sdk().withdraw_invitation(text("id", id)))

    def create_topic(self, topic: str, *, broker: str | None = None, **options: object) -> None:
        """Creates a topic, as in `create_topic("load", lock="aggregate", fields=["packets", "drops"])`."""
        _result(self._sdk(broker).create_topic(text("topic", topic), _command.flags(options)))

    def set_topic(self, topic: str, *, broker: str | None = None, **options: object) -> None:
        """Changes a topic's retention, expiry, hops or compression, as in `set_topic("vitals", hops=3)`."""
        _result(self._sdk(broker).change_topic(text("topic", topic), _command.flags(options)))

    def rotate(self, topic: str, *, reissue: Names | None = None) -> None:
        """Starts a new epoch. The readers in `reissue` also get new keys for their history, and lose their strikes."""
        _result(self._sdk().rotate(text("topic", topic), _split(listed("reissue", reissue))))

    def delete_topic(self, topic: str) -> None:
        """Destroys a topic's secrets and messages, for good."""
        _result(self._sdk().delete_topic(text("topic", topic)))

    def grant(
        self,
        topic: str,
        *members: str,
        publish: bool = False,
        subscribe: bool = False,
        history: Literal["all", "none"] | None = None,
        policy: str | None = None,
        publishers: Names | None = None,
        fields: Names | None = None,
        broker: str | None = None,
    ) -> None:
        """Lets members or @teams publish, subscribe or both. The other arguments limit what they read."""
        grantees = _names("grant", members)
        rights = _rights(publish, subscribe)
        only_from = _limit("publishers", publishers)
        terms = _terms(history, policy, fields)
        _result(self._sdk(broker).grant(text("topic", topic), grantees, rights, only_from, terms))

    def revoke(self, topic: str, *members: str, publish: bool = False, subscribe: bool = False) -> None:
        """Takes both rights away unless one is named, and starts a new epoch."""
        _result(
            self._sdk().revoke(text("topic", topic), _names("revoke", members), _rights(publish, subscribe))
        )

    def approve(
        self,
        *requests: str,
        all: bool = False,
        topic: str | None = None,
        history: Literal["all", "none"] | None = None,
        policy: str | None = None,
        fields: Names | None = None,
        broker: str | None = None,
    ) -> None:
        """Approves waiting requests, each named by its ID or its member, or `all` of them. `topic` narrows the choice."""
        chosen = _chosen("requests approve", requests, all, topic)
        _result(self._sdk(broker).approve(chosen, _terms(history, policy, fields)))

    def deny(
        self, *requests: str, all: bool = False, topic: str | None = None, reason: str | None = None
    ) -> None:
        """Refuses waiting requests, which are chosen as for `approve`."""
        chosen = _chosen("requests deny", requests, all, topic)
        _result(self._sdk().deny(chosen, optional_text("reason", reason) or ""))

    def offer_link(
        self, topic: str, zone_file: PathLike, *, out: PathLike, fingerprint: str | None = None
    ) -> None:
        """Writes to `out` an offer for a topic of the zone whose `zone.pub` this is, and which has `fingerprint`."""
        expected = optional_text("fingerprint", fingerprint)
        _result(self._sdk().offer_link(text("topic", topic), read_zone_file(zone_file), out, expected))

    def accept_link(
        self,
        offer: PathLike,
        *,
        out: PathLike,
        fingerprint: str | None = None,
        history: Literal["all", "none"] | None = None,
    ) -> None:
        """Lets the zone that made an offer read the topic, and writes the link file for it to `out`."""
        expected = optional_text("fingerprint", fingerprint)
        _result(self._sdk().accept_link(offer, out, expected, optional_text("history", history)))

    def import_link(self, link_file: PathLike, *, fingerprint: str | None = None) -> None:
        """Takes a link file in, and with it the topic. `fingerprint` is that of the zone where it is published."""
        _result(self._sdk().import_link(link_file, optional_text("fingerprint", fingerprint)))

    def remove_link(self, topic: str, zone: str | None = None) -> None:
        """Removes a link at either end. `zone` is the one at the other end, if the topic has several links."""
        _result(self._sdk().remove_link(text("topic", topic), optional_text("zone", zone)))

    def sync(self) -> None:
        """Puts saved changes in force, and admits those who have redeemed an invitation."""
        _result(self._sdk().sync())

    def write_sync_file(
        self,
        path: PathLike,
        *,
        member: str | None = None,
        keys_from: Mapping[str, int] | None = None,
        restore_report: PathLike | None = None,
    ) -> None:
        """Writes a file for `Client.import_sync_file`: the zone's changes, or what one `member` needs offline.

        `keys_from` adds the keys of topics from these epochs on, when an import has asked for them.
        `restore_report` is a restored broker's file, whose new generations are signed first.
        """
        epochs = [
            (topic, integer("an epoch", epoch, range(2**64))) for topic, epoch in (keys_from or {}).items()
        ]
        _result(self._sdk().write_sync_file(path, optional_text("member", member), epochs, restore_report))

    def backup(self, path: PathLike) -> None:
        """Writes the authority's keys, secrets and statements to one new file, under the home's passphrase if any."""
        _result(self._sdk().backup(path))

    def members(self) -> list[Row]:
        """The zone's members."""
        return list(json.loads(_result(self._sdk().members())))

    def teams(self) -> list[Row]:
        """The zone's teams, with their members and grants."""
        return list(json.loads(_result(self._sdk().teams())))

    def brokers(self) -> list[Row]:
        """The zone's addresses and its appointed brokers."""
        return list(json.loads(_result(self._sdk().brokers())))

    def invitations(self) -> list[Row]:
        """The invitations, and how far each is used."""
        return list(json.loads(_result(self._sdk().invitations())))

    def topics(self) -> list[Row]:
        """The zone's topics."""
        return list(json.loads(_result(self._sdk().topics())))

    def topic(self, topic: str) -> Row:
        """One topic's lock, epoch, log and grants."""
        return dict(json.loads(_result(self._sdk().topic(text("topic", topic)))))

    def links(self) -> list[Row]:
        """The links from and to this zone."""
        return list(json.loads(_result(self._sdk().links())))

    def requests(self) -> list[Row]:
        """The requests that wait for an answer."""
        return list(json.loads(_result(self._sdk().requests())))

    def audit(self, *, member: str | None = None, topic: str | None = None) -> list[Row]:
        """The signed, dated history of members, grants and links, or the part that concerns a member or a topic."""
        job = self._sdk().audit(optional_text("member", member), optional_text("topic", topic))
        return list(json.loads(_result(job)))

    def _sdk(self, broker: str | None = None) -> _native.Authority:
        address = optional_text("broker", self._broker if broker is None else broker)
        return _native.Authority(os.fspath(self.home), optional_text("passphrase", self._passphrase), address)


def _result(job: _native.Job[tuple[T, list[str]]]) -> T:
    """Waits for a call, and shows its warnings at the line that called the public method."""
    value, said = block(finish(job))
    for warning in said:
        warnings.warn(warning, stacklevel=3)
    return value


def _split(names: list[str]) -> list[str]:
    """As on the command line, one text may hold several names with commas between them."""
    return [name for several in names for name in several.split(",")]


def _names(command: str, arguments: Sequence[str]) -> list[str]:
    return _split(positional(command, arguments))


def _rights(publish: bool, subscribe: bool) -> tuple[bool, bool]:
    """Refuses anything but a bool or `None`, so that a text such as "no" grants nothing."""
    return (
        publish is not None and expect("publish", publish, bool),
        subscribe is not None and expect("subscribe", subscribe, bool),
    )


def _limit(name: str, value: Names | None) -> list[str] | None:
    """A list that narrows a grant. Only `None` means no limit."""
    return None if value is None else _split(listed(name, value))


def _terms(
    history: str | None, policy: str | None, fields: Names | None
) -> tuple[str | None, str | None, list[str] | None]:
    return (
        optional_text("history", history),
        optional_text("policy", policy),
        _limit("fields", fields),
    )


def _chosen(
    command: str, requests: Sequence[str], every: bool, topic: str | None
) -> tuple[list[str] | None, str | None]:
    if expect("all", every, bool) == bool(requests):
        raise InvalidError("either name requests, or give `all=True`")
    return None if every else _names(command, requests), optional_text("topic", topic)
