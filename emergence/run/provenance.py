"""Record which code made a run."""

import json
import platform
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

DISTRIBUTION = "emergence-suite"


def provenance() -> dict[str, Any]:
    """The versions in use, and this package's git commit where it is known."""
    packages = (DISTRIBUTION, "torch", "lightning", "numpy", "numba")
    versions = {name: metadata.version(name) for name in packages}
    return {"versions": {"python": platform.python_version(), **versions}, "git_commit": _commit()}


def _commit() -> str | None:
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=checkout, capture_output=True).stdout.decode().strip()
    origin = json.loads(metadata.distribution(DISTRIBUTION).read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")
