"""`python -m opdsl`, which is the same as the `opdsl` command."""

from .cli import main

if __name__ == "__main__":
    main(prog_name="opdsl")
