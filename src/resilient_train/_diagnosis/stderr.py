"""Takes out of native stderr the lines that a healthy run writes too, so that they decide nothing."""

import re

#: The allocator asks for less until it succeeds, and kernels that cannot get scratch space do without.
_ALWAYS = (
    r"failed to alloc(ate)? .*(from device|on host): CUDA_ERROR_OUT_OF_MEMORY"
    r"|could not allocate pinned host memory"
    r"|The caller indicates that this is not a failure"
    r"|Unable to register cu\w+ factory"
)
#: Without a usable driver TensorFlow says why, and goes on with the CPU. That matters only if a GPU is then missed.
_WITHOUT_A_GPU = r"failed call to cuInit|cuda_diagnostics\.cc"


def significant(stderr: str, misses_gpu: bool) -> str:
    harmless = re.compile(_ALWAYS if misses_gpu else _ALWAYS + "|" + _WITHOUT_A_GPU)
    return "\n".join(line for line in stderr.splitlines() if not harmless.search(line))
