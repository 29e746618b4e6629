"""Which NPU the Ascend dialect compiles for."""

is_compile_on_910_95 = False
