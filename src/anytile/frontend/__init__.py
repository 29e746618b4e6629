"""Private. The one partial evaluator of Python, which every language traces its kernels with.

Host values are real Python objects and host calls are real calls. A language supplies `Traced`
classes, whose operators build IR, and a `Policy`.
"""

from anytile.frontend.expressions import is_in, is_not_in
from anytile.frontend.families import Function, named, taking
from anytile.frontend.fingerprints import Fingerprint, Language
from anytile.frontend.guards import Guards
from anytile.frontend.indexing import position
from anytile.frontend.joins import exact_type, leaves
from anytile.frontend.policy import (
    Annotation,
    BasePolicy,
    Connective,
    DeviceRange,
    Keyword,
    Mismatch,
    NestedTooDeeply,
    Operator,
    Policy,
    Traced,
    UnboundVariable,
    UnsupportedSyntax,
    UserValue,
)
from anytile.frontend.recorder import Recorder
from anytile.frontend.source import Source
from anytile.frontend.ssa import tracing
from anytile.frontend.statements import Evaluator, call, evaluating
from anytile.frontend.suggestions import Vocabulary
from anytile.frontend.trace import MAX_UNROLL, Trace, current_trace
