"""Private. Takes a kernel from its arguments to a running grid: arrays, specialisation, caches."""

from anytile.runtime.ahead import ExpectedLaunch, Precompiled, precompile
from anytile.runtime.arguments import ArrayValue, Slot, Static
from anytile.runtime.arrays import HOST, Array, as_array, dtype_named, is_array
from anytile.runtime.backends import Device, backend_of, stream_handle
from anytile.runtime.context import Mode, checking, interpreting, overriding, watching
from anytile.runtime.dynamo import hidden_from_dynamo, is_watched_by_dynamo
from anytile.runtime.kernel import Kernel, Options
from anytile.runtime.keys import attributes_of
from anytile.runtime.rehearsals import Rehearsal
from anytile.runtime.repeating import Caller, repeater
from anytile.runtime.variant import Variant
