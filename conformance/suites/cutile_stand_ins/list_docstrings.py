"""Prints the docstrings of the real `cuda.tile`, found in the folder given, as JSON by name."""

import json
import sys

sys.path.insert(0, sys.argv[1])

import cuda.tile as ct

owners = {name: getattr(ct, name) for name in ct.__all__}
owners["RawArrayMemory"] = ct._stub.RawArrayMemory
owners["tune.exhaustive_search"] = ct.tune.exhaustive_search
for name, owner in list(owners.items()):
    if isinstance(owner, type):
        owners |= {f"{name}.{member}": getattr(owner, member) for member in vars(owner)}
json.dump({name: x.__doc__ for name, x in owners.items() if isinstance(x.__doc__, str)}, sys.stdout)
