"""Private. Makes a C library of the launches that a program makes.

`launches` records them, and `interface` sorts them into C functions. `dispatch` builds each
function's checks, and `cpu_launch` or `gpu_launch` what starts its code. `files` writes the result.
"""

from anytile.export.files import header_of, write_library
from anytile.export.launches import Launches
from anytile.export.library import Library, build_library
from anytile.export.targets import Target, target_named
