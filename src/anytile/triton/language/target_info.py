"""What a kernel can ask about its device while it is compiled."""

from anytile.triton._host import driver


def current_target() -> driver.GPUTarget:
    return driver.active.get_current_target()


def is_cuda() -> bool:
    return current_target().backend == "cuda"


def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    return is_cuda() and int(current_target().arch) >= 10 * major + minor


def is_hip() -> bool:
    return current_target().backend == "hip"


is_hip_cdna3 = is_hip_cdna4 = is_hip_gfx1250 = is_hip
