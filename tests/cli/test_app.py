import signal
import subprocess
import sys

import pytest

WRITES_FOREVER = """
import time
from adgrove.cli.app import app, main
from adgrove.cli.reading import reads_files
from adgrove.runtime.files import written_whole
from adgrove.runtime.threads import in_threads

@app.command()
@reads_files
def write(path: str, reading: "ReadOptions", threads: int = 1):
    def work(is_last):
        if is_last:
            print("writing", flush=True)
        time.sleep(600)

    with written_whole(path):
        in_threads(work, [False] * (threads - 1) + [True], threads)

main()
"""


def stopped(number, folder, *options):
    """Return the status, and how many files there were when the signal was sent."""
    with subprocess.Popen(
        [sys.executable, "-c", WRITES_FOREVER, "write", folder / "out.csv", *options],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            process.stdout.readline()
            drafts = len(list(folder.iterdir()))
            process.send_signal(number)
            return process.wait(30), drafts
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_no_unfinished_file(tmp_path, number):
    assert stopped(number, tmp_path) == (128 + number, 1)
    assert not list(tmp_path.iterdir())


def test_ctrl_c_does_not_wait_for_threads_that_are_fitting(tmp_path):
    assert stopped(signal.SIGINT, tmp_path, "--threads", "2")[0] == 130
