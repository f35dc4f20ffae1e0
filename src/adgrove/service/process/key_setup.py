"""Deciding, at the start, which decision key and which admin key are in force.

A key in the environment, or a new one in `keys.env`, replaces the one before it for good. The store
keeps only the hash of such a key. A key that the service made is also kept whole until it is
replaced, so that every node can write it to its own `keys.env`.
"""

import logging
import os
from pathlib import Path

from adgrove.errors import AdgroveError
from adgrove.service.config import Keys
from adgrove.service.process.keys_file import KeysFile
from adgrove.store import key_hashes, shared_secrets
from adgrove.store.backend import Store, Transaction
from adgrove.store.key_hashes import ADMIN_KEY, API_KEY, BUILT_IN, hash_of
from adgrove.store.log.records import to_us


def settle_keys(store: Store, folder: Path) -> Keys:
    """If it refuses, neither the store nor the file has changed."""
    file = KeysFile(folder, hash_of(shared_secrets.secret(store, "signing").encode())[:8])
    now_us = to_us(store.now())
    with store.write("books") as db:
        for name in BUILT_IN:
            if not _in_force(db, name):  # The store is new, or of format 1 or 2.
                made = shared_secrets.find(db, name) or shared_secrets.make(db, name)
                key_hashes.replace_built_in(db, name, made, now_us)
        chosen = {name: _chosen(db, name, file) for name in BUILT_IN}
        hashes = {name: _hash(key) or _in_force(db, name) for name, key in chosen.items()}
        if hashes[API_KEY] == hashes[ADMIN_KEY]:
            raise AdgroveError(
                f"{API_KEY} and {ADMIN_KEY} must differ, or whoever may decide could do everything."
            )
        for name in [name for name in BUILT_IN if hashes[name] != _in_force(db, name)]:
            key_hashes.replace_built_in(db, name, chosen[name], now_us)
            shared_secrets.forget(db, name)
        written = {
            name: key
            for name in BUILT_IN
            if _hash(key := shared_secrets.find(db, name) or file.keys.get(name, ""))
            == hashes[name]
        }
    for name, key in file.keys.items():
        if key and key != written.get(name):
            news = f"The {name} in {file.path} has been replaced, so it is taken out of that file."
            logging.getLogger("adgrove").warning(news)
    file.write(written)
    api, admin = (chosen[name] or written.get(name, "") for name in BUILT_IN)
    return Keys(api, admin, file.path if written else None)


def _chosen(db: Transaction, name: str, file: KeysFile) -> str:
    """Return the key that the operator gives, or "" to keep the one in force."""
    given, edited = os.environ.get(name, "").strip(), file.keys.get(name, "")
    if not all(key.isascii() and key.isprintable() for key in (given, edited)):
        raise AdgroveError(f"{name} must be printable ASCII, since it goes in a header.")
    if key_hashes.keys(db, "hash = ? AND deleted = 1", _hash(given) or ""):
        logging.getLogger("adgrove").warning(
            f"The {name} in the environment was replaced or revoked, so it is not used. "
            "Set the variable to the key in force or to a new one, or unset it."
        )
        given = ""
    other = ADMIN_KEY if name == API_KEY else API_KEY
    if key_hashes.is_known(db, edited) and _hash(edited) != _in_force(db, other):
        edited = ""  # It is the key in force, or one that was replaced since the file was written.
    if given and edited and given != edited:
        raise AdgroveError(
            f"{name} was changed in {file.path}, but the environment sets it to something else. "
            "Unset the variable, or make the two agree."
        )
    return given or edited


def _in_force(db: Transaction, name: str) -> str | None:
    key = key_hashes.built_in(db, name)
    return key.hash if key else None


def _hash(key: str) -> str | None:
    return hash_of(key.encode()) if key else None
