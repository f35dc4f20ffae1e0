"""Running an upload in a process of its own, where it cannot hold the GIL that decisions need."""

import gc
import multiprocessing
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import closing

from adgrove.service.process.children import become_child
from adgrove.store.backend import Store
from adgrove.store.bulk import steps, uploading
from adgrove.store.refusals import Refusal


class Interrupted(Refusal):
    status, code = 500, "internal"


def upload(store: Store, order: uploading.Order) -> uploading.Upload:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin) as pool:
        try:
            return pool.submit(_upload, store.opener(), order).result()
        except BrokenProcessPool:
            steps.finish(store, order.now_s)
            raise Interrupted(
                "The upload's process was killed, perhaps for lack of memory. All of the file was "
                "saved or none of it, and a dry run shows which."
            ) from None


def _begin() -> None:
    become_child()
    gc.disable()  # Nearly all that it makes stays until the process ends.


def _upload(open_store: Callable[[], Store], order: uploading.Order) -> uploading.Upload:
    with closing(open_store()) as store:
        return uploading.upload(store, order)
