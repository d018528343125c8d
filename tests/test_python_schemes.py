"""The schemes alone."""

import os
import sys
import threading

import pytest
import veilbus
from veilbus import abe, bgv, nev, pre

KEY = bytes(range(32))


def again(value, *context):
    return type(value).from_bytes(*context, value.to_bytes())


def test_a_key_takes_two_hops_through_bytes():
    params = again(pre.Params(hops=2))
    first, second, third = (again(pre.SecretKey(params), params) for _ in range(3))
    capsule = again(first.public_key(), params).encapsulate(KEY)
    capsule = first.public_key().prepare(capsule).forward(again(first.rekey(second.public_key()), params))
    capsule = second.public_key().prepare(again(capsule, params)).deliver(second.rekey(third.public_key()))
    assert (third.decapsulate(capsule), capsule.hops_left) == (KEY, 0)
    assert second.decapsulate(capsule) != KEY
    with pytest.raises(veilbus.InvalidError, match="no hops left"):
        third.public_key().prepare(capsule)
    with pytest.raises(veilbus.InvalidError, match="32 bytes, not 2"):
        first.public_key().encapsulate(b"no")


def test_arithmetic_survives_re_encryption():
    params = bgv.Params(depth=2)
    owner, reader = bgv.SecretKey(params), bgv.SecretKey(params)
    public = owner.public_key()
    terms = public.encrypt([2, 3]).multiply(
        public.encrypt([10, 100]), again(owner.relinearisation_key(), params)
    )
    dot = (terms + terms.rotate(owner.rotation_key(1))).multiply_plain([1]).add_plain([0, 9])
    delivered = public.prepare(again(dot - public.encrypt([1]), params)).reencrypt(
        owner.rekey(reader.public_key())
    )
    assert reader.decrypt(delivered) == [319, 9] + [0] * (params.slots - 2)
    with pytest.raises(veilbus.InvalidError, match="noise would overflow"):
        for _ in range(20):
            terms = terms.multiply_plain([12345, 54321])


@pytest.mark.parametrize("name", ["nev-512", "nev-1024", "nev-prime-512", "nev-prime-1024"])
def test_nev_agrees_with_the_command(name, tmp_path):
    secret = nev.SecretKey(name)
    ciphertext, key = again(secret.public_key(), name).encapsulate()
    assert nev.SecretKey(name, seed=secret.seed).decapsulate(ciphertext) == key
    printed = veilbus.Authority(tmp_path).run(
        "kem decaps", set=name, seed=secret.seed.hex(), ct=ciphertext.hex()
    )
    assert key.hex() in printed
    with pytest.raises(veilbus.InvalidError, match=name):
        nev.SecretKey("kyber")


def test_a_policy_key_opens_only_what_meets_its_policy():
    schema = abe.Schema(["dept=heart,skin", "urgent"])
    master = abe.MasterKey(schema)
    public = again(master.public_key(), schema)
    secret, for_broker = (again(key, schema) for key in master.issue("dept=heart or urgent"))
    for urgent in False, True:
        attributes = schema.encode({"dept": "skin", "urgent": urgent})
        delivered = public.evaluator(for_broker).evaluate(
            again(public.encapsulate(attributes, KEY), schema), attributes
        )
        assert (secret.decapsulate(again(delivered, schema)) == KEY) == urgent
    with pytest.raises(veilbus.InvalidError, match="bone"):
        master.issue("dept=bone")


def test_a_fork_draws_other_randomness_than_its_parent():
    public = nev.SecretKey("nev-512").public_key()
    source, sink = os.pipe()
    if (child := os.fork()) == 0:
        os.write(sink, public.encapsulate()[1])
        os._exit(0)
    os.waitpid(child, 0)
    assert os.read(source, 32) != public.encapsulate()[1]


def test_the_gil_is_released_during_work():
    """With forced switches put off, the other thread can run only when this one lets go of the GIL."""
    secret, go, ran = pre.SecretKey(pre.Params(hops=3)), threading.Event(), []
    public, interval = secret.public_key(), sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        threading.Thread(target=lambda: ran.append(go.wait())).start()
        go.set()
        assert any(secret.rekey(public) and ran for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
