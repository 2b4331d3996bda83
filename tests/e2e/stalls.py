"""Holds a server up at a chosen point: in a call to the disk, or in the middle of a transfer."""

import http.client
import socket
from contextlib import contextmanager

from harness import BINARY, ROOT, wait_until
from wire import KIB, Wire, head


class Disk:
    """Stalls single files of the servers that are started with `env`. See stall_disk.cpp."""

    def __init__(self, folder):
        places = [place / "libstall_disk.so" for place in (BINARY.parent, ROOT / "build")]
        library = next((place for place in places if place.exists()), None)
        assert library, "build the target stall_disk first"
        folder.mkdir()
        self._folder = folder
        self.env = {"LD_PRELOAD": str(library), "STALL_DISK_FOLDER": str(folder)}

    @contextmanager
    def stalled(self, call, file_name, least_bytes=0):
        """Stalls each "write" or "sync" of a file. Yields a check of whether one has waited."""
        order = self._folder / f"{call}.{file_name}"
        waiting = self._folder / f"{order.name}.waiting"
        waiting.unlink(missing_ok=True)
        order.write_text(str(least_bytes))
        try:
            yield waiting.exists
        finally:
            order.unlink()


def paused_export(server, path):
    """A Wire on which an export has begun. Until that is read, a large one cannot end."""
    link = socket.socket()
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * KIB)
    link.settimeout(60)
    wire = Wire(link)
    link.connect(("127.0.0.1", server.port))
    wire.send(head("GET", f"{path}/export"))
    wait_until(wire.has_reply, "the export to begin", pause=0.001)
    return wire


def reply_unless_cut(wire):
    """The reply, or None if the client can see that it was cut short."""
    try:
        return wire.reply()
    except http.client.IncompleteRead:
        return None


def paused_upload(server, method, path, data):
    """A Wire that has sent half of `data`, and the half that is still to be sent."""
    half = len(data) // 2
    wire = Wire(server.connect())
    return wire.send(head(method, path, f"Content-Length: {len(data)}") + data[:half]), data[half:]
