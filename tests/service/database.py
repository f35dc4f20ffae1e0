"""A throw-away PostgreSQL server on a free loopback port, for tests and benchmarks."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import psycopg
import pytest

PASSWORD = "hidden-sesame"


def find_programs():
    """Return the folder of `initdb` and `postgres`, or None."""
    folders = [Path(found).parent for found in [shutil.which("initdb")] if found]
    if shutil.which("pg_config"):
        answer = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        folders.append(Path(answer.stdout.strip()))
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return next((folder for folder in folders if (folder / "postgres").is_file()), None)


def program(name):
    """Return the path of a program whose Debian package has the same name."""
    if not (found := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"There is no {name}. On Debian: apt-get install {name}")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def is_alive(process):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE


class Database:
    def __init__(self, programs, **settings):
        self.programs, self.port, self._numbers = programs, free_port(), count()
        self.folder = Path(tempfile.mkdtemp(prefix="adgrove-postgres-"))
        self._how = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        command = [programs / "initdb", "-D", "data", "-U", "admin", "--pwfile", "password"]
        command += ["-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._how)
        settings |= {"port": self.port, "listen_addresses": "127.0.0.1"}
        settings |= {"unix_socket_directories": ""}
        self._options = [f"--{name}={value}" for name, value in settings.items()]
        self.start()
        self.run(f"CREATE ROLE shop LOGIN PASSWORD '{PASSWORD}'")

    def url(self, name, user="shop"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def run(self, sql):
        with psycopg.connect(self.url("postgres", "admin"), autocommit=True) as connection:
            connection.execute(sql)

    def create(self, options=""):
        """Return the URL of a new database, whose owner has no other privilege."""
        name = f"shop_{next(self._numbers)}"
        self.run(f"CREATE DATABASE {name} OWNER shop {options}")
        return self.url(name)

    def drop(self, url):
        self.run(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self):
        with (self.folder / "log").open("a") as log:
            command = [self.programs / "postgres", "-D", "data", *self._options]
            self._server = subprocess.Popen(command, stderr=log, **self._how)
        while self._server.poll() is None:
            with suppress(psycopg.OperationalError):
                return self.run("SELECT 1")
            time.sleep(0.05)
        raise RuntimeError((self.folder / "log").read_text())

    @contextmanager
    def pooled(self, url, **settings):
        """Yield the URL of the same database behind a PgBouncer."""
        port = free_port()
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
        settings |= {"auth_type": "scram-sha-256", "auth_file": "users"}
        lines = ["[databases]", f"* = host=127.0.0.1 port={self.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        for name, text in {"users": f'"shop" "{PASSWORD}"', "pool.ini": "\n".join(lines)}.items():
            (self.folder / name).write_text(f"{text}\n")
            (self.folder / name).chmod(0o644)
        url = url.replace(f":{self.port}/", f":{port}/")
        with subprocess.Popen([program("pgbouncer"), "-q", "pool.ini"], **self._how) as pooler:
            try:
                while pooler.poll() is None:
                    with suppress(psycopg.OperationalError), psycopg.connect(url):
                        break
                    time.sleep(0.05)
                yield url
            finally:
                pooler.kill()

    def processes(self):
        server = psutil.Process(self._server.pid)
        return [server, *server.children()]

    def freeze(self):
        psutil.Process(self._server.pid).suspend()  # First, so that it starts no more.
        self._each(psutil.Process.suspend)

    def hold_back_commits(self):
        """Until the next kill, write only the commits that wait for it. Call it while idle."""
        self.run("CHECKPOINT")
        self._each(lambda own: "walwriter" in " ".join(own.cmdline()) and own.suspend())

    def thaw(self):
        self._each(psutil.Process.resume)

    def kill(self):
        self.freeze()
        victims = self._each(psutil.Process.kill)
        self._server.wait()
        while any(map(is_alive, victims)):  # Or a new server would find its memory still in use.
            time.sleep(0.01)

    def stop(self):
        self._server.send_signal(signal.SIGINT)  # A fast shutdown, which ends every session.
        self._server.wait()

    def close(self):
        if self._server.poll() is None:
            self.thaw()
            self.stop()
        shutil.rmtree(self.folder)

    def _each(self, action):
        for process in (processes := self.processes()):
            with suppress(psutil.NoSuchProcess):
                action(process)
        return processes
