"""What installing from a git URL needs of the repository."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_cargo_install_finds_one_program_without_being_told_its_name():
    found = set()
    for manifest in [ROOT / "Cargo.toml", *ROOT.glob("benches/*/Cargo.toml")]:
        command = ["cargo", "metadata", "--no-deps", "--format-version=1", "--manifest-path", manifest]
        for package in json.loads(subprocess.check_output(command))["packages"]:
            folders = Path(package["manifest_path"]).relative_to(ROOT.resolve()).parts
            is_hidden = any(folder.startswith(".") for folder in folders)
            if not is_hidden and any("bin" in target["kind"] for target in package["targets"]):
                found.add(package["name"])
    assert found == {"veilbus"}
