"""Private. Compiling as a pure function: it needs no array, no device and no global state."""

from anytile.compiler.artifact import Artifact, Assumptions
from anytile.compiler.compilation import Compiler, Remember, Specialised, compile
from anytile.compiler.target import Resources, Target
