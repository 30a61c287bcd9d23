"""Files that are downloaded once."""

import os
from pathlib import Path


def cached(url: str, checksum: str | None, subfolder: str = "") -> Path:
    """Return the path of a file in ``SCPHEMD_CACHE`` or the user's cache folder, downloading it if need be."""
    import pooch

    cache = Path(os.environ.get("SCPHEMD_CACHE") or pooch.os_cache("scphemd")).expanduser() / subfolder
    try:
        return Path(pooch.retrieve(url, checksum, fname=url.rpartition("/")[2], path=cache))
    except OSError as error:  # the errors of `requests` are among these
        raise OSError(
            f"Could not download {url} into {cache} ({type(error).__name__}). Check the network, or fetch the file "
            "elsewhere and put it in that folder. SCPHEMD_CACHE names another folder."
        ) from error
    except ValueError as error:
        raise OSError(f"The download of {url} has the wrong checksum, and was discarded. Try again.") from error
