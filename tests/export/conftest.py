"""Database servers of the tests' own, where their programs are installed."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time

import pytest


@pytest.fixture(scope="session")
def psql():
    """A private server on loopback. PostgreSQL refuses to run as root."""
    programs = os.pathsep.join(
        [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"]]
    )
    initdb, pg_ctl, client = (shutil.which(name, path=programs) for name in ("initdb", "pg_ctl", "psql"))
    if not (initdb and pg_ctl and client and hasattr(os, "geteuid")):
        pytest.skip("PostgreSQL's server programs are not installed")
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if user:
            shutil.chown(folder, user)

        def run(*command):
            subprocess.run(
                [*command, "-D", "db"], check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL
            )

        run(initdb, "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        run(pg_ctl, "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        yield [
            client,
            f"postgresql://tester@127.0.0.1:{port}/postgres?client_encoding=UTF8",
            "-XqAt",
            "-vON_ERROR_STOP=1",
        ]
        run(pg_ctl, "stop", "-m", "immediate")


@pytest.fixture(scope="session")
def mysql():
    """A private server that has a socket in a temporary folder, and no port."""
    server, client = shutil.which("mysqld"), shutil.which("mysql")
    if not (server and client and hasattr(os, "geteuid")) or b"MariaDB" in subprocess.check_output(
        [server, "-V"]
    ):
        pytest.skip("MySQL's server is not installed")
    with tempfile.TemporaryDirectory() as folder:
        start = [server, "--no-defaults", f"--datadir={folder}/db", f"--log-error={folder}/log"]
        start += ["--user=root"] * (os.geteuid() == 0)
        subprocess.run([*start, "--initialize-insecure"], check=True)
        command = [client, "--no-defaults", f"--socket={folder}/socket", "-uroot", "-BN", "--binary-mode"]
        command += ["--default-character-set=utf8mb4"]
        with subprocess.Popen(
            [*start, f"--socket={folder}/socket", "--skip-networking", "--mysqlx=OFF"]
        ) as running:
            try:
                while subprocess.run(
                    [*command, "-e", "CREATE DATABASE tests"], capture_output=True
                ).returncode:
                    assert running.poll() is None
                    time.sleep(0.2)
                yield [*command, "tests"]
            finally:
                running.kill()
