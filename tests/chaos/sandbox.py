"""A round has its own processes, mounts and network, so it sees just what it leaves."""

import fcntl
import os
import socket
import struct
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def command(*program):
    """Everything that `program` starts ends with this command."""
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    spaces = ["--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    reaper = ["sh", "-c", '"$@"; exit', "init"]  # process 1 must collect orphans
    return ["setpriv", "--pdeathsig", "KILL", "unshare", *as_root, *spaces, *reaper, *program]


def obstacle():
    """Why this machine cannot run a round, if it cannot."""
    try:
        tried = subprocess.run(command("true"), capture_output=True, text=True)
    except OSError as error:
        return f"the fault suite needs Linux and util-linux: {error}"
    if tried.returncode:
        return f"the fault suite needs root or user namespaces: {tried.stderr.strip()}"
    return None


def bring_loopback_up():
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", _UP))


def mount_own_shared_memory():
    """A PostgreSQL that is killed leaves its segments there."""
    _mount(Path("/dev/shm"), "mode=1777")


def _mount(path, options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=True)


class Disk:
    """A small filesystem."""

    def __init__(self, path, megabytes):
        self.path = path
        path.mkdir()
        _mount(path, f"size={megabytes}m")

    @contextmanager
    def full(self):
        """Gives a function that takes whatever room has been freed since."""
        filler = self.path / "filler"
        with filler.open("wb", buffering=0) as file:

            def fill():
                with suppress(OSError):
                    while True:
                        file.write(bytes(2**20))

            try:
                yield fill
            finally:
                filler.unlink()

    @contextmanager
    def detached(self):
        """What is left is a bare mount point: empty, and not writable."""
        _mount(self.path, "ro")
        try:
            yield
        finally:
            subprocess.run(["umount", "--lazy", self.path], check=True)


def processes():
    """The parent and the command line of each living process, by id."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent = (entry / "stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                words = (entry / "cmdline").read_text(errors="replace").replace("\0", " ")
                found[int(entry.name)] = int(parent), words.strip()
    return found


def children(pid):
    return [child for child, (parent, _) in processes().items() if parent == pid]


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
