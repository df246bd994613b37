"""A real PostgreSQL on loopback, for root and for other users."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

from servers import Server, free_port, program


@contextmanager
def postgres_server():
    """Yields the PG* variables with which a client reaches it."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    programs = Path(program("initdb")).resolve().parent
    variables = {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(free_port()),
        "PGUSER": "mlflow",
        "PGPASSWORD": token_hex(16),
        "PGDATABASE": "postgres",
    }
    # Other users cannot enter pytest's folders, and perhaps not TMPDIR.
    with TemporaryDirectory(prefix="os2e-postgres-", dir="/tmp") as name:
        folder = Path(name)
        (folder / "password").write_text(variables["PGPASSWORD"])
        if user:
            shutil.chown(folder, user)
            shutil.chown(folder / "password", user)
            if not all(parent.stat().st_mode & 0o001 for parent in programs.parents):
                programs = _copy_installation(programs.parent, folder / "installation")

        def run(tool, *arguments, check=True):
            command = [programs / tool, *arguments]
            environment = {**os.environ, **variables, "PGDATA": f"{folder}/data"}
            return subprocess.run(command, env=environment, user=user, cwd=folder, check=check)

        run("initdb", "-Umlflow", "--pwfile=password", "-Ascram-sha-256", "-EUTF8", "--no-locale")
        start = [programs / "postgres", "-D", folder / "data", "-h", "127.0.0.1", "-k", folder]
        start += ["-p", variables["PGPORT"], "-F"]
        with Server(start, lambda: not run("pg_isready", "-q", check=False).returncode, user=user):
            try:
                yield variables
            finally:
                run("pg_ctl", "stop", "--silent")  # killing it would leak its shared memory


def _copy_installation(prefix, copy):
    """PostgreSQL finds its libraries and data relative to its programs, so a copy works."""
    (copy / "bin").mkdir(parents=True)
    for tool in ("initdb", "pg_ctl", "pg_isready", "postgres"):
        shutil.copy(prefix / "bin" / tool, copy / "bin")
    for part in ("lib", "share"):
        shutil.copytree(prefix / part, copy / part, symlinks=True)
    return copy / "bin"
