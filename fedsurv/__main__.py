import sys
from pathlib import Path

# `python -m` looks in the working folder first, where a user's own tasks.py would shadow our package.
if Path(sys.path[0]) == Path.cwd() != Path(__file__).parents[1]:
    del sys.path[0]

from fedsurv.cli import main

main()
