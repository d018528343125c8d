"""The files that the package reads and writes."""

import os

import pytest
import veilbus


def test_save_spares_a_homes_files_and_pipes(zone, topic, alice, bob):
    alice.publish(topic, b"payload")
    with bob.subscribe(topic, follow=False) as messages:
        message = next(messages)
    identity = (zone.path / "hq/identity.key").read_bytes()
    os.mkfifo(zone.path / "pipe")
    for name in ["hq/identity.key", "hq/state.db-journal", "pipe"]:
        with pytest.raises(veilbus.InvalidError, match="is not overwritten"):
            message.save(zone.path / name)
    assert (zone.path / "hq/identity.key").read_bytes() == identity


def test_join_takes_a_zone_file_and_a_passphrase_as_powershell_saves_them(zone):
    saved = zone.path / "saved.pub"
    saved.write_text((zone.path / "hq/zone.pub").read_text(), "utf-16", newline="\r\n")
    veilbus.join(saved, name="carol", home=zone.path / "carol", passphrase="two words \r\n")
    veilbus.Client(zone.path / "carol", passphrase="two words").close()
