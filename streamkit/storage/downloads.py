"""`lightning download`: the public editions, checked, and put in place only once a set is whole."""

import argparse
import logging
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pooch

from streamkit.configs import CONF, PRODUCT, read_yaml
from streamkit.errors import UserError
from streamkit.storage.files import data_folder

EDITIONS = CONF / "product/downloads.yaml"


class Edition(NamedTuple):
    about: str
    terms: str
    url: str
    files: Mapping[str, str | None]
    """Each one's SHA-256."""


def editions() -> dict[str, Edition]:
    return {name: Edition(**fields) for name, fields in read_yaml(EDITIONS).items()}


def download(arguments: Sequence[str]) -> None:
    known = editions()
    parser = argparse.ArgumentParser(
        "lightning download",
        description="Fetch public data sets into $TCMBN_DATA, or data/. Your own files are never replaced.",
        epilog="\n".join(f"{name:<9}{edition.about}" for name, edition in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sets", nargs="*", metavar="SET", help="any of those below; all by default")
    names = parser.parse_args(arguments).sets or list(known)
    if unknown := [name for name in names if name not in known]:
        raise UserError(
            f"There is no download called {unknown[0]!r}. Choose from: {', '.join(known)}.\n"
            + PRODUCT["installed_data"]
        )
    failed = []
    for name in names:
        try:
            fetch(known[name], data_folder(must_exist=False) / name)
        except UserError as error:
            print(f"  {error}", file=sys.stderr)
            failed.append(name)
    if failed:
        raise UserError(f"Not downloaded: {', '.join(failed)}. Run the command again; it keeps what has arrived.")


def fetch(edition: Edition, folder: Path) -> None:
    """Complete the folder, unless it holds other data than the edition's."""
    print(f"{folder.name}: {edition.about}\n  Terms: {edition.terms}\n  Source: {edition.url}", flush=True)
    present = [name for name in edition.files if (folder / name).is_file()]
    missing = [name for name in edition.files if name not in present]
    own = [folder / name for name in present if edition.files[name] not in (None, pooch.file_hash(folder / name))]
    own += [] if present else sorted(folder.glob("[!.]*"))
    if own:
        print(f"  Kept as it is: {own[0]} is not this edition's. To download, move {folder} away.")
        return
    staging = folder.with_name(f".{folder.name}.partial")
    pooch.get_logger().setLevel(logging.WARNING)
    for number, name in enumerate(missing, 1):
        print(f"  {number} of {len(missing)}: {name}", flush=True)
        _retrieve(edition.url + name, edition.files[name], staging / name)
    for name in missing:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging / name, folder / name)
    shutil.rmtree(staging, ignore_errors=True)
    print(f"  {'Saved in' if missing else 'Already in'} {folder}")


def _retrieve(url: str, checksum: str | None, target: Path) -> None:
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**16)
    try:
        pooch.retrieve(url, checksum, target.name, target.parent, downloader=downloader)
    # The errors of `requests` are OSErrors, and some of them also ValueErrors.
    except OSError as error:
        cause = getattr(error.__context__, "reason", error)
        raise UserError(f"Cannot fetch {url} into {target.parent}: {error.strerror or cause}") from error
    except ValueError as error:
        raise UserError(f"{url} is not the file that was pinned: its SHA-256 differs. It was not kept.") from error
