import typer
from typer.testing import CliRunner

from adgrove.cli.reading import reads_files
from adgrove.tables import LogColumns, ReadOptions


def test_options_arrive_built():
    app, received = typer.Typer(), []

    @app.command()
    @reads_files
    def train(log: str, columns: "LogColumns", reading: "ReadOptions", seed: int = 0):
        received.extend([log, columns, reading, seed])

    line = "a.csv --offer ad --ignore x --ignore y --decimal comma --month-first --no-header"
    assert CliRunner().invoke(app, line.split()).exit_code == 0
    columns = LogColumns(offer="ad", ignore=("x", "y"))
    assert received == ["a.csv", columns, ReadOptions(",", day_first=False, header=False), 0]
