"""`python -m skill_marshal_core` is `skill-marshal`."""

from skill_marshal_core.cli.app import main

if __name__ == "__main__":
    main()
