"""Private. Measures where a program's kernels spend their time, and which elements they touch.

    with profiler.recording(draws=True) as recorder:
        kernel[grid](...)
    profile = profiler.summarise(recorder)

`anytile.pages` shows the result as HTML.
"""

from anytile.profiler.gpu_code import gpu_named
from anytile.profiler.pictures import Picture
from anytile.profiler.recorder import Recorder, recording
from anytile.profiler.results import Access, Advice, Kernel, Line, Profile
from anytile.profiler.summary import summarise
