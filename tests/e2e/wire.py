"""HTTP byte by byte, for what a well-behaved client library would never send."""

import http.client
import select

from harness import Response, wait_until

KIB = 1024
MIB = 1024 * KIB


def head(method, target, *headers):
    lines = [f"{method} {target} HTTP/1.1", "Host: localhost", *headers, "", ""]
    return "\r\n".join(lines).encode()


def message(method, target, body=b"", *headers):
    return head(method, target, f"Content-Length: {len(body)}", *headers) + body


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Wire:
    """One connection, whose replies are read through one buffer."""

    def __init__(self, connected_socket):
        self.socket = connected_socket
        self.reader = connected_socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)
        return self

    def send_until_answered(self, data, most_bytes):
        """Repeats `data`, as an endless input would."""
        for _ in range(most_bytes // len(data)):
            if self.has_reply():
                break
            self.send(data)
        return self

    def has_reply(self):
        watch = select.poll()
        watch.register(self.socket, select.POLLIN)
        return bool(watch.poll(0))

    def reply(self, method="GET"):
        raw = http.client.HTTPResponse(_Lent(self.reader), method=method)
        raw.begin()
        return Response(raw)

    def is_closed(self):
        return self.reader.read() == b""


class _Lent:
    """Lets http.client read a reply without closing the buffer that holds the next."""

    def __init__(self, reader):
        self.read, self.readline = reader.read, reader.readline

    def makefile(self, _mode):
        return self

    def close(self):
        pass

    flush = close


def ask(server, data):
    """The first reply to `data` on a new connection."""
    with Wire(server.connect()) as wire:
        return wire.send(data).reply()


def process_status(server, field):
    """A size from /proc, in bytes."""
    with open(f"/proc/{server.process.pid}/status") as status:
        return next(int(line.split()[1]) * KIB for line in status if line.startswith(field))


def wait_for_connections(server, count):
    """Until it has that many, not counting the one that asks."""
    wait_until(lambda: server.metrics().get("http_connections") == count + 1, "the connections")


def wait_until_read(server):
    """Until the server has taken from the kernel all that its clients have sent."""

    def unread():
        with open("/proc/net/tcp") as table:
            rows = [line.split() for line in table]
        port = f":{server.port:04X}"
        return [
            row
            for row in rows
            if (row[1].endswith(port) and not row[4].endswith(":00000000"))
            or (row[2].endswith(port) and not row[4].startswith("00000000:"))
        ]

    wait_until(lambda: not unread(), "the server to read", pause=0.05)
