import os
import re
import socket
import subprocess

import pytest
from harness import BINARY, ROOT


def test_the_demo_shows_the_incident_and_its_cure():
    output = subprocess.run(
        [ROOT / "scripts" / "demo", "--quick"],
        env=os.environ | {"BLOOMGAUGE_BINARY": str(BINARY)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=120,
    ).stdout
    row = re.compile(r"^ +\d+ +\d+% +([\d.]+)% +(\w+) +([\d.]+)% +(\w+)", re.MULTILINE)
    incident, cure = map(row.findall, output.split("The cure"))
    assert float(incident[-1][0]) > 50 and incident[-1][1] == "critical"
    assert next(float(rate) for rate, health, _, _ in incident if health == "warning") < 1
    assert cure and all(float(rate) <= 1 and health == "ok" for rate, health, _, _ in cure)
    assert all(float(rate) <= 1 and health == "ok" for _, _, rate, health in incident + cure)
    port = int(re.match(r"Status page: http://127.0.0.1:(\d+)/", output)[1])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
