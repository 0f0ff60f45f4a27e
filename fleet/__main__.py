"""Starts `agent_fleet`."""

import gc


def main() -> None:
    """Run the command line."""
    gc.disable()  # Imports leave no garbage, and looking for it would be a tenth of a whole command.
    from fleet.cli import main

    gc.freeze()
    gc.enable()
    main.main()


if __name__ == "__main__":
    main()
