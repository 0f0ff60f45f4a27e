"""Run the console blocks of the tutorial and the guides, and write their output back into the pages."""

import argparse
import sys

from tests.support.isolate import CHECKOUT
from tests.support.model import ScriptedModel
from tests.support.user import User
from tools.guides.playing import PageError, play
from tools.guides.scenes import all_scenes


def record(scene):
    """Rewrite one page with fresh output, as a new user. A page that fails is left as it was."""
    model = ScriptedModel()
    user = User(model)
    path = CHECKOUT / scene.page
    try:
        path.write_text(play(path.read_text(), scene, user))
    finally:
        user.leave()
        model.close()


def main():
    scenes = all_scenes()
    parser = argparse.ArgumentParser(prog="scripts/record-guides", description=__doc__)
    parser.add_argument("pages", nargs="*", metavar="PAGE", help="A path from the repository's root. By default, all.")
    pages = parser.parse_args().pages or list(scenes)
    if unknown := [page for page in pages if page not in scenes]:
        parser.error(f"{unknown[0]} has no scene in tools/guides/scenes. These pages have one: {', '.join(scenes)}")
    status = 0
    for page in pages:
        try:
            record(scenes[page])
            print(f"Recorded {page}.", flush=True)
        except PageError as error:
            print(f"{page} was not recorded: {error}", file=sys.stderr, flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
