"""Private. The checker, which finds a kernel's bugs as it runs, and the portability profiles.

Importing this loads nothing heavy: the instrumenting pass is in `check.instrument`.
"""

from anytile.check.findings import Finding, Findings
from anytile.check.journal import (
    JOURNAL,
    ORIGINALS,
    PROFILE,
    LaunchWatcher,
    Record,
    collecting,
    profile,
    read_journal,
    record,
)
