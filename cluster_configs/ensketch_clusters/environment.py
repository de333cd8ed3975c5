"""Which environment variables a PBS or Grid Engine job is given. Slurm and LSF pass on all.

Only their names stand in the script. Secrets are left out altogether, because both systems show
a job's variables to other users, in `qstat -f` and `qstat -j`.
"""

import os
import re
import sys
from collections.abc import Iterable
from functools import cache

_WANTED = re.compile(
    r"(AWS|FSSPEC|ENSKETCH|DASK|ZARR|NUMBA|HDF5|OMP|OPENBLAS|MKL|CONDA|LC|SSL_CERT)_\w+"
    r"|PYTHON\w+|PATH|LD_LIBRARY_PATH|LANG|XDG_(CACHE|CONFIG|DATA)_HOME|(?i:(https?|no)_proxy)",
    re.ASCII,
)
_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSWORD|KEY")
_SECRET_VALUE = re.compile(r"""://[^/]*@|(secret|token|password|key)\w*["']?\s*[:=]""", re.I)


def passed_on(also: Iterable[str] = ()) -> list[str]:
    """The names of the variables to hand to a job: those that ensketch heeds, and `also`."""
    names = {*filter(_WANTED.fullmatch, os.environ), *also}.intersection(os.environ)
    if secrets := set(filter(_is_secret, names)):
        _say_once(", ".join(sorted(secrets)))
    return sorted(names - secrets)


def _is_secret(name: str) -> bool:
    value = os.environ[name]
    if value.startswith("/") and os.access(value.partition(":")[0], os.F_OK):
        return False  # it only says where something is
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))


@cache
def _say_once(names: str) -> None:
    print(
        f"Not passed to jobs, where other users could read them: {names}. Keep S3 keys in "
        "~/.aws/credentials, or set such variables from a file in job-script-prologue.",
        file=sys.stderr,
    )
