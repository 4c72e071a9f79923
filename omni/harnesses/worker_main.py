"""The entry point of the sandboxed worker. It tunes Python first, since that must come before the worker's imports.

Usage: python -I -m omni.harnesses.worker_main MODULE:ATTRIBUTE IMPORT_ROOT FD
"""

import gc
import sys

from omni.core import patches


def main() -> None:
    gc.disable()  # Importing a vendor's SDK makes a million objects and no garbage.
    gc.set_threshold(50_000)
    patches.speed_up_imports()
    patches.build_pydantic_models_on_first_use()

    from omni.harnesses import worker

    reference, import_root, descriptor = sys.argv[1:]
    worker.work(reference, import_root, int(descriptor))


if __name__ == "__main__":
    main()
