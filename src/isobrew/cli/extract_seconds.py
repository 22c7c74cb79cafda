"""`extract_seconds.py`: Caffe's tool for timing a log's iterations."""

import click

from isobrew.files import atomic_write

from .training_log import read_log


@click.command("extract_seconds")
@click.argument("log_path", metavar="LOG")
@click.argument("output")
def command(log_path: str, output: str) -> None:
    """Write the times of a log's iterations.

    OUTPUT gets the seconds since solving began, for each line that has the word "Iteration".
    """
    lines = read_log(log_path)
    with atomic_write(output) as file:
        file.writelines(b"%f\n" % seconds for seconds, message in lines if "Iteration" in message)
