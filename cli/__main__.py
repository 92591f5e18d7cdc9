"""`python -m detaug.cli`, as `torchrun -m` needs."""

from detaug.cli.main import main

if __name__ == "__main__":
    main()
