"""Private. Makes a C library of the launches that a program makes.

`launches` records them, and `interface` sorts them into C functions. `dispatch` builds each
function's checks, and `cpu_launch` or `gpu_launch` what starts its code. `files` writes the result.
"""

from anytile.export.files import write_library
from anytile.export.launches import Launches
from anytile.export.library import Library, Target, build_library
