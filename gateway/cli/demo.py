"""`gateway demo`: runs the gateway with simulated providers."""

import click

from gateway.cli._options import reported


@click.command("demo")
@click.option("--port", type=click.IntRange(0, 65535), default=4000, show_default=True, help="0 takes a free one.")
def command(port: int) -> None:
    """Run the gateway in front of simulated providers, with traffic and an outage. Needs no keys."""
    from gateway.app.demo import run

    with reported():
        raise SystemExit(run(port))
