"""Holds one module for each recorded page. Each module defines a `SCENE`."""

import importlib
import pkgutil


def all_scenes():
    """Return every scene, by its page's path from the repository's root."""
    modules = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    return {module.SCENE.page: module.SCENE for module in modules}
