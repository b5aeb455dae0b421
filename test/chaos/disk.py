"""Two ways to make a server's writes fail for want of space."""

import shutil
import subprocess

from devcluster.installation import run

ROOMY = "size=8g"
OUT_OF_SPACE = "No space left on device|wrote only|File too large"


def succeeds(*command):
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


class Tmpfs:
    """The data directory is a file system of its own, which can shrink to what it holds."""

    name = "tmpfs"

    def __init__(self, server):
        self.server = server

    def fill(self):
        """Does nothing if the server has outgrown the new size meanwhile."""
        size = shutil.disk_usage(self.server.data).used + 4096
        succeeds("mount", "-o", f"remount,size={size}", self.server.data)

    def free(self):
        run(["mount", "-o", f"remount,{ROOMY}", self.server.data])

    def remove(self):
        run(["umount", "--lazy", self.server.data])


class FileSizeLimit:
    """For those who may not mount.  The limit leaves room for the server's log."""

    name = "file size limit"

    def __init__(self, server):
        self.server = server

    def fill(self):
        self._limit(self.server.log_position() + 2**19)

    def free(self):
        self._limit("unlimited")

    def remove(self):
        pass

    def _limit(self, size):
        """The postmaster comes first, so a process that is not listed inherits the limit."""

        def apply(pid):
            command = ["prlimit", f"--pid={pid}", f"--fsize={size}:"]
            options = self.server.installation.as_server
            subprocess.run(command, capture_output=True, check=False, **options)  # It may be gone.

        if self.server.running:
            apply(self.server.pid)
            for pid in self.server.children():
                apply(pid)


def give_disk(server):
    """Moves a stopped server's data to a tmpfs, if this user may mount one."""
    original = server.data.rename(server.directory / "original")
    server.data.mkdir()
    if not succeeds("mount", "-t", "tmpfs", "-o", ROOMY, "chaos", server.data):
        original.replace(server.data)
        return FileSizeLimit(server)
    run(["cp", "-a", f"{original}/.", server.data])
    shutil.rmtree(original)
    return Tmpfs(server)
