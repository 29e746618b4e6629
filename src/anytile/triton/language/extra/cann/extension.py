"""The operations on tiles, and the hints, of the Ascend dialect."""

from anytile.triton._language.ascend import (
    compile_hint,
    extract_slice,
    get_element,
    index_select_simd,
    insert_slice,
    multibuffer,
    scope,
)
from anytile.triton._language.casts import cast
from anytile.triton._language.control import range as parallel
from anytile.triton._language.libdevice import FUNCTIONS
from anytile.triton._language.shapes import flip, gather
from anytile.triton._language.sorting import sort

atan2, finitef, isfinited = (FUNCTIONS[name] for name in ("atan2", "finitef", "isfinited"))
