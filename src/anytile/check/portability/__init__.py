"""Reports what another compiler or chip would refuse of a kernel that runs here.

A profile, in `profiles`, lists rules. Each names one of the tests in the `*_rules` modules, and
gives its settings. Most tests see the kernel as it is traced, and the rest see each launch.
"""

from anytile.check.portability.profile import NAMES, profile_named
from anytile.check.portability.watcher import Watcher, check_launch, watcher_for
