"""What the tests of deploy/ share."""

from harness import ROOT, run_cli

DEPLOY = ROOT / "deploy"
# Tests never listen where a container would.
LOOPBACK = {"BLOOMGAUGE_LISTEN": "127.0.0.1:0", "BLOOMGAUGE_METRICS_LISTEN": "127.0.0.1:0"}


def version():
    return run_cli("--version").stdout.split()[1]


def start_container(start, root, env, files):
    """Runs the binary with a container's variables and files, moved under `root`."""
    for path, text in files.items():
        file = root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    moved = {name: f"{root}{text}" if text.startswith("/") else text for name, text in env.items()}
    return start(env=moved | {name: LOOPBACK[name] for name in LOOPBACK if name in env})
