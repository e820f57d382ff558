"""`python -m feedline` is the `feedline` command."""

from feedline.cli import main

if __name__ == "__main__":
    main()
