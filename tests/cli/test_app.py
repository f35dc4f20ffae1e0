import signal
import subprocess
import sys

WRITES_FOREVER = """
import sys, time
from adgrove.cli.app import app, main
from adgrove.runtime.files import written_whole

@app.command()
def write(path: str):
    with written_whole(path):
        print("writing", flush=True)
        time.sleep(600)

main()
"""


def test_sigterm_leaves_no_unfinished_file(tmp_path):
    command = [sys.executable, "-c", WRITES_FOREVER, "write", tmp_path / "out.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        drafts = len(list(tmp_path.iterdir()))
        process.terminate()
    assert (drafts, list(tmp_path.iterdir())) == (1, [])
    assert process.returncode in (128 + signal.SIGTERM, -signal.SIGTERM)
