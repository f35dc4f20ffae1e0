"""Deciding, at the start, which decision key and which admin key are in force.

A key in the environment, or a new one in `keys.env`, replaces the one before it for good. The store
keeps only the hash of such a key. A key that the service made is also kept whole until it is
replaced, so that every node can write it to its own `keys.env`.
"""

import logging
import os
from pathlib import Path
from typing import cast

from adgrove.errors import AdgroveError
from adgrove.service.config import Access, Keys
from adgrove.service.dashboard.sessions import end_all_sessions
from adgrove.service.process.keys_file import KeysFile
from adgrove.store import key_hashes, shared_secrets
from adgrove.store.backend import Store, Transaction
from adgrove.store.key_hashes import hash_of

_API, _ADMIN = "ADGROVE_API_KEY", "ADGROVE_ADMIN_KEY"
_ROLES: dict[str, Access] = {_API: "api", _ADMIN: "admin"}


def settle_keys(store: Store, folder: Path) -> Keys:
    """If it refuses, neither the store nor the file has changed."""
    file = KeysFile(folder, hash_of(shared_secrets.secret(store, "signing").encode())[:8])
    with store.write("books") as db:
        for name, role in _ROLES.items():
            if not key_hashes.in_force(db, name):  # The store is new, or of format 1 or 2.
                made = shared_secrets.find(db, name) or shared_secrets.make(db, name)
                key_hashes.replace(db, name, role, made)
        chosen = {name: _chosen(db, name, file) for name in _ROLES}
        hashes = {name: _hash(key) or key_hashes.in_force(db, name) for name, key in chosen.items()}
        if hashes[_API] == hashes[_ADMIN]:
            raise AdgroveError(
                f"{_API} and {_ADMIN} must differ, or whoever may decide could do everything."
            )
        for name in [name for name in _ROLES if hashes[name] != key_hashes.in_force(db, name)]:
            key_hashes.replace(db, name, _ROLES[name], chosen[name])
            shared_secrets.forget(db, name)
            if name == _ADMIN:
                end_all_sessions(db)
        written = {
            name: key
            for name in _ROLES
            if _hash(key := shared_secrets.find(db, name) or file.keys.get(name, ""))
            == hashes[name]
        }
        roles = cast("dict[str, Access]", key_hashes.roles(db))
    for name, key in file.keys.items():
        if key and key != written.get(name):
            news = f"The {name} in {file.path} has been replaced, so it is taken out of that file."
            logging.getLogger("adgrove").warning(news)
    file.write(written)
    api, admin = (chosen[name] or written.get(name, "") for name in _ROLES)
    return Keys(api, admin, file.path if written else None, roles)


def _chosen(db: Transaction, name: str, file: KeysFile) -> str:
    """Return the key that the operator gives, or "" to keep the one in force."""
    given, edited = os.environ.get(name, "").strip(), file.keys.get(name, "")
    if not all(key.isascii() and key.isprintable() for key in (given, edited)):
        raise AdgroveError(f"{name} must be printable ASCII, since it goes in a header.")
    other = _ADMIN if name == _API else _API
    if key_hashes.is_known(db, edited) and _hash(edited) != key_hashes.in_force(db, other):
        edited = ""  # It is the key in force, or one that was replaced since the file was written.
    if given and edited and given != edited:
        raise AdgroveError(
            f"{name} was changed in {file.path}, but the environment sets it to something else. "
            "Unset the variable, or make the two agree."
        )
    return given or edited


def _hash(key: str) -> str | None:
    return hash_of(key.encode()) if key else None
