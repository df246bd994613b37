"""A real PostgreSQL on loopback, for root and for other users."""

import os
import pwd
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

from servers import Server, free_port, program


@contextmanager
def postgres_server():
    """Yields the PG* variables with which a client reaches it."""
    # The one that `make test-cluster` installs, rather than the system's.
    initdb = shutil.which("initdb", path=f"{sys.prefix}/servers/bin") or program("initdb")
    programs = Path(initdb).resolve().parent
    variables = {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(free_port()),
        "PGUSER": "mlflow",
        "PGPASSWORD": token_hex(16),
        "PGDATABASE": "postgres",
    }
    # Other users cannot enter pytest's folders, and perhaps not TMPDIR.
    with TemporaryDirectory(prefix="os2e-postgres-", dir="/tmp") as name:
        folder, switch = Path(name), []
        (folder / "password").write_text(variables["PGPASSWORD"])
        if os.geteuid() == 0:  # which PostgreSQL refuses
            switch = _as_nobody(programs)
            for path in (folder, folder / "password"):
                shutil.chown(path, "nobody")

        def run(tool, *arguments, check=True):
            command = [*switch, programs / tool, *arguments]
            environment = {**os.environ, **variables, "PGDATA": f"{folder}/data"}
            return subprocess.run(command, env=environment, cwd=folder, check=check)

        run("initdb", "-Umlflow", "--pwfile=password", "-Ascram-sha-256", "-EUTF8", "--no-locale")
        start = [*switch, programs / "postgres", "-D", folder / "data", "-F"]
        start += ["-h", "127.0.0.1", "-p", variables["PGPORT"], "-k", folder]
        with Server(start, lambda: not run("pg_isready", "-q", check=False).returncode):
            try:
                yield variables
            finally:
                run("pg_ctl", "stop", "--silent")  # killing it would leak its shared memory


def _as_nobody(programs):
    nobody = pwd.getpwnam("nobody")
    switch = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    if not all(parent.stat().st_mode & 0o001 for parent in programs.parents):
        # conda's build works only where it was installed, so it keeps the right to read there.
        switch += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        switch += ["--securebits=+no_setuid_fixup"]
    return switch
