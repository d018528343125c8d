"""Re-encryption beside OpenFHE, and NEV beside ML-KEM."""

from __future__ import annotations

from collections.abc import Iterator

from .processes import BENCHES, PEERS, Figures, objects
from .rows import Row
from .run import Run

OPENFHE_NAMES = {"reencrypt_us": "reencrypt_first_us", "decrypt_us": "decrypt_last_us"}


def pre(run: Run) -> Iterator[Row]:
    # OpenFHE's key switching at 13 hops is hybrid alone, since one BV key there takes about 1 GB.
    for hops, modes, hop_target in [
        (1, "flood-bv flood-hybrid", 40),
        (3, "flood-bv flood-hybrid", 40),
        (13, "flood-hybrid", 300),
    ]:
        ours = run.bench(f"pre --hops {hops}")
        theirs = openfhe(modes, hops)
        hop = "one flooded hop" if hops == 1 else f"first of {hops} flooded hops"
        yield Row(hop, ours["reencrypt_us"], theirs["reencrypt_us"], hop_target)
        yield Row(f"reader's check / decryption, --hops {hops}", ours["decrypt_us"], theirs["decrypt_us"], 1)
        yield Row(f"fanout_us / our hop, --hops {hops}", ours["fanout_us"], ours["reencrypt_us"], 1 / 0.6)
        if hops == 1:
            for name in ["keygen_us", "rekeygen_us", "encrypt_us"]:
                yield Row(name, ours[name], theirs[name], 5)
            yield Row("delivered_bytes / limit", ours["delivered_bytes"], 5500, 1)
            paper = run.bench("pre --paper")
            yield Row("--paper reencrypt_us", paper["reencrypt_us"], theirs["reencrypt_us"], 15)
    for mode, their_mode, target in [("cpa", "indcpa", 5), ("fixed-noise", "fixed-hra", 15)]:
        ours = run.bench(f"pre --mode {mode}")
        theirs = openfhe(their_mode, 1)
        yield Row(f"--mode {mode} reencrypt_us", ours["reencrypt_us"], theirs["reencrypt_us"], target)


def nev(run: Run) -> Iterator[Row]:
    figures = run.bench("nev")
    for size in [512, 1024]:
        yield Row(
            f"nev_prime_{size}_us / ML-KEM", figures[f"nev_prime_{size}_us"], figures[f"ml_kem_{size}_us"], 2
        )


def openfhe(modes: str, hops: int) -> Figures:
    """OpenFHE's best time for each operation among `modes`, under the names that Veilbus uses."""
    script = BENCHES / "openfhe_pre.py"
    rows = objects(PEERS / "python/bin/python", script, "--hops", str(hops), "--mode", *modes.split())
    names = ["keygen_us", "rekeygen_us", "encrypt_us", "reencrypt_us", "decrypt_us"]
    return {name: min(row[OPENFHE_NAMES.get(name, name)] for row in rows) for name in names}
