"""`stowage run` puts this first on PYTHONPATH, so that every Python of its command runs it."""

import importlib
import os
import sys

importlib.import_module("_stowage_startup")

# The program's own `sitecustomize` takes this one's place. Python ignores the error if it has none.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
del sys.modules["sitecustomize"]
importlib.import_module("sitecustomize")
