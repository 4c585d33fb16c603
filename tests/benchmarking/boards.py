"""A real OpenSSH server on loopback, with keys, configuration and a home folder of its own."""

import os
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SSHD = shutil.which("sshd") or shutil.which("sshd", path="/usr/sbin")


class Board(NamedTuple):
    address: str
    ssh: str  # for $EDGEOPT_SSH
    home: Path
    scratch: Path  # its $TMPDIR
    programs: Path  # first on its $PATH


def why_no_board():
    if not (SSHD and shutil.which("ssh")):
        return "the OpenSSH server and client are not both installed"
    if os.getuid() == 0 and not Path("/run/sshd").is_dir():
        return "sshd needs the folder /run/sshd when root starts it"
    return None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


@contextmanager
def server(command, port, **options):
    def listening():
        assert process.poll() is None, f"{command[0]} did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            eventually(listening)
            yield
        finally:
            process.kill()


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@contextmanager
def loopback_board(folder):
    port, scratch, programs = free_port(), folder / "tmp", folder / "bin"
    scratch.mkdir()
    programs.mkdir()
    for key in "host", "user":
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(f"""
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
AuthenticationMethods publickey
PidFile none
StrictModes no
PermitUserRC no
SetEnv HOME={folder} TMPDIR={scratch} PATH={programs}:/usr/bin:/bin
""")
    (folder / "ssh_config").write_text(f"""
IdentityFile {folder}/user
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile {folder}/known_hosts
GlobalKnownHostsFile none
StrictHostKeyChecking yes
BatchMode yes
""")
    ssh = shlex.join(["ssh", "-F", str(folder / "ssh_config")])
    with server([SSHD, "-D", "-e", "-f", folder / "sshd_config"], port):
        yield Board(f"ssh://127.0.0.1:{port}", ssh, folder, scratch, programs)
