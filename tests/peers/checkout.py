"""The repository, and the binary that was built from it."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]


def freshet_in(folder, *arguments):
    """A command line."""
    return [os.environ["FRESHET"], "-C", folder, *arguments]
