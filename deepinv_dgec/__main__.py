"""``python -m deepinv_dgec``, which is how ``torchrun -m`` starts the command line."""

import sys

from deepinv_dgec.cli import run

if __name__ == "__main__":
    sys.exit(run())
