"""Where cuTile defines its element types. Libraries import them from here."""

from anytile.cutile._language.dtypes import *  # noqa: F403
