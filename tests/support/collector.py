"""Keeps the garbage collector from walking imported modules, which live for ever.

pytest loads this plugin before it imports anything else of the project.
"""

import gc

_ALLOCATIONS_PER_COLLECTION = 20_000

gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.enable()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
