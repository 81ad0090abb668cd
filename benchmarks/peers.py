"""The peers' own environment, and the scoring that runs in it."""

import functools
import json
import subprocess
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
DATA = HERE.parent.parent / "shared/data"
_ENVIRONMENT = HERE.parent / ".venv-peers"


@functools.cache
def peer_python():
    python = _ENVIRONMENT / "bin/python"
    if not python.exists():
        venv.create(_ENVIRONMENT, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-qqq", "-r", HERE / "peer_requirements.txt"], check=True)
    return python


def peer_command(script, *arguments):
    return [peer_python(), HERE / script, *map(str, arguments)]


def ask_peer(script, *arguments):
    return json.loads(subprocess.check_output(peer_command(script, *arguments)))


def score(pairs):
    """HOTA and IDF1 for each (labels, results) pair, and last for all of them combined."""
    return ask_peer("hota.py", *(path for pair in pairs for path in pair))
