"""Private. What each operation means, in NumPy: the oracle that the targets are tested against."""

from anytile.interpreter.deadlocks import MOST_RESIDENT, Watchdog
from anytile.interpreter.launches import arguments_in, report_out_of_bounds
from anytile.interpreter.memory import Region
from anytile.interpreter.program import Interpreter
