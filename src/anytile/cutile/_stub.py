"""Where cuTile defines its operations. Libraries import from here those that were once private."""

from anytile.cutile import *  # noqa: F403
from anytile.cutile._language.arrays import RawArrayMemory  # noqa: F401
