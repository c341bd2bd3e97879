"""`python -m rcod_cli`, which is also how `torchrun -m` starts the command."""

from .app import main

if __name__ == "__main__":
    main()
