"""``python -m layerkit``."""

import os
import sys

if __name__ == "__main__":
    # Python has put the current folder first, which the `layerkit` program does not do.
    if not sys.flags.safe_path and sys.path[0] == os.getcwd():
        sys.path.pop(0)

    from .cli import main

    main(prog_name="layerkit")
