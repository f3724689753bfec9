"""Python imports this at every start inside a unit, because the worker puts its folder on PYTHONPATH."""

import os
import sys

import muster_unit


def run_hidden_sitecustomize() -> None:
    """This file hides any sitecustomize of the user's or of the installation's, which must still run."""
    own_folder = os.path.dirname(__file__)
    own_module = sys.modules.pop(__name__)
    places = [place for place, folder in enumerate(sys.path) if folder == own_folder]
    for place in reversed(places):
        del sys.path[place]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own_module)
        for place in places:
            sys.path.insert(place, own_folder)


muster_unit.start()
run_hidden_sitecustomize()
