"""The `adgrove` program."""

import atexit
import gc
import io
import signal
import sys

import typer

from adgrove.cli.commands.allocate import allocate
from adgrove.cli.commands.demo import demo
from adgrove.cli.commands.evaluate import evaluate
from adgrove.cli.commands.import_model import import_model
from adgrove.cli.commands.match import match
from adgrove.cli.commands.predict import predict
from adgrove.cli.commands.replay import replay
from adgrove.cli.commands.serve import serve
from adgrove.cli.commands.simulate import simulate
from adgrove.cli.commands.simulate_market import simulate_market
from adgrove.cli.commands.store_commands import backup, export, move, restore
from adgrove.cli.commands.train import train
from adgrove.cli.commands.upload import upload
from adgrove.cli.output import reporting, say
from adgrove.cli.stopping import stopped_by
from adgrove.errors import AdgroveError

app = typer.Typer(
    help="Decide which offer or ad each visitor sees, and learn whether personalizing pays.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(evaluate)
app.command()(replay)
app.command()(train)
app.command("import")(import_model)
app.command()(predict)
app.command()(simulate)
app.command()(allocate)
app.command()(match)
app.command()(simulate_market)
app.command()(serve)
app.command()(upload)
app.command()(export)
app.command()(backup)
app.command()(restore)
app.command()(move)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter of some name.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Libraries make many objects that stay. Looking through them for garbage, as they load and
    # again on exit, would take half a second.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        with stopped_by(signal.SIGTERM), reporting():
            app()
    except AdgroveError as error:
        say(f"Error: {error}")
        sys.exit(2)
