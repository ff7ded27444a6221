"""Server programs: the machine's own, or else conda-forge's, fetched once for each user."""

import asyncio
import shutil
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from federation.errors import FedsurvError

NOT_ON_WINDOWS = (
    "The coordinator's servers do not run on Windows; use Linux or WSL for this command. On Windows, "
    "a site can use `init`, `check`, `site serve`, `predict` and `validate`."
)


def cache_folder() -> Path:
    return user_cache_path("fedsurv", appauthor=False).absolute()


def find_program(name: str, package: str) -> Path:
    """The executable `name` on PATH, or from the conda-forge package `package`. Needs no conda."""
    if found := shutil.which(name):
        return Path(found).absolute()
    cache = cache_folder()
    prefix = cache / name
    # Written last, so that an interrupted download is never mistaken for the program.
    complete = prefix / "complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f"{name}.lock"):
            if not complete.exists():
                print(f"Fetching {package} from conda-forge into {prefix}, once.", file=sys.stderr)
                try:
                    asyncio.run(_install(package, prefix, cache / "downloads"))
                except Exception as error:  # rattler's errors share no base class
                    raise FedsurvError(
                        f"`{name}` is not on PATH, and fetching {package} from conda-forge failed: {error}\n"
                        f"Check the network, or install `{name}` yourself."
                    ) from error
                complete.touch()
    return prefix / "bin" / name


async def _install(package: str, prefix: Path, downloads: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    records = await solve(
        ["conda-forge"],
        [package],
        gateway=Gateway(cache_dir=downloads),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, prefix, cache_dir=downloads, show_progress=False)
