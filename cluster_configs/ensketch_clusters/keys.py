"""Temporary TLS keys. Without them, whoever reaches a Dask port runs code as its owner."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from distributed import Security

from ensketch_clusters.janitor import Janitor


def _prefix(parent: Path | None) -> str:
    """How the folder's name starts. Keys from before this Slurm job was requeued are removed.

    Their janitor may have died with its host.
    """
    job = [os.environ.get(f"SLURM_{name}", "") for name in ("CLUSTER_NAME", "JOB_ID")]
    restarts = os.environ.get("SLURM_RESTART_COUNT", "0")
    if not (parent and all(job)):
        return "ensketch-keys-"
    stem = f"ensketch-keys-{'-'.join(job)}-"
    for earlier in parent.glob(f"{stem}*"):
        if not earlier.name.startswith(f"{stem}{restarts}-"):
            shutil.rmtree(earlier, ignore_errors=True)
    return f"{stem}{restarts}-"


@contextmanager
def temporary_keys(parent: Path | None) -> Iterator[tuple[Security, Janitor]]:
    """Fresh keys in a folder that only this user can enter, and the janitor that removes it."""
    if parent:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=_prefix(parent), dir=parent))
    with closing(Janitor(str(folder))) as janitor:
        made = Security.temporary().get_tls_config_for_role("worker")
        paths = {kind: folder / f"{kind}.pem" for kind in ("cert", "key")}
        for kind, path in paths.items():
            path.touch(mode=0o600)
            path.write_text(made[kind])
        roles = ("client", "scheduler", "worker")
        fields = {f"tls_{role}_{kind}": str(paths[kind]) for role in roles for kind in paths}
        yield Security(require_encryption=True, tls_ca_file=str(paths["cert"]), **fields), janitor
