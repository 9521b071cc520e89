"""The processor that kernels are compiled for, with its vector width and microkernel shapes."""

import os
from typing import NamedTuple

from llvmlite import binding

from darknetpy.errors import DarknetError


class Target(NamedTuple):
    name: str
    triple: str
    cpu: str
    features: str
    lanes: int  # float32 values in a vector register
    microkernel_rows: tuple[int, ...]  # MR of the microkernel that is 1, 2, ... vectors wide
    fast_pairs: bool = False  # whether it multiplies pairs of 16-bit integers faster than float32
    bfloat16: bool = False  # whether it does so with pairs of bfloat16 too
    by_element: bool = False  # whether it can multiply a vector by one lane of another, with no broadcast
    cache_kb: int = 1024  # of L2 cache for each core

    def fitted(self, floats: int) -> int:
        """Scale a block size that suits 1 MB of L2 cache to this processor's."""
        return floats * self.cache_kb // 1024

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def machine(self) -> binding.TargetMachine:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        return binding.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=3, reloc="static" if self.is_x86 else "default", jit=True
        )


# Each row of a NEON microkernel holds a register of A too. The cache is that of a Raspberry Pi 4, the smallest in
# common use: 1 MB for four cores. Apple's performance cores have 12 MB or more for four, or 16 MB for six.
NEON = Target("neon", "aarch64-unknown-linux-gnu", "generic", "+neon", 4, (10, 8, 6, 5), by_element=True, cache_kb=256)
APPLE_CACHE_KB = 2048


def runnable_targets() -> list[Target]:
    """Return the targets that this processor can run, fastest first."""
    triple = binding.get_process_triple()
    targets = []
    if triple.startswith("x86_64"):
        has = binding.get_host_cpu_features()
        if all(has.get(f"avx512{part}") for part in ("f", "bw", "cd", "dq", "vl")):
            # Without VNNI, a product of pairs takes two instructions, on the two ports that float32 needs for one.
            vnni = "+avx512vnni,+fast-dpwssd" if has.get("avx512vnni") else ""
            # Intel's vector units multiply bfloat16 no faster than float32.
            bfloat16 = bool(vnni and has.get("avx512bf16") and has.get("sse4a"))  # only AMD has SSE4a
            features = vnni + (",+avx512bf16" if bfloat16 else "")
            targets.append(Target("avx512", triple, "x86-64-v4", features, 16, (12, 8, 8, 6, 5), bool(vnni), bfloat16))
        if has.get("avx2") and has.get("fma"):
            features = "+avx2,+fma,-slow-unaligned-mem-32" + (",+avxvnni,+fast-dpwssd" if has.get("avxvnni") else "")
            targets.append(Target("avx2", triple, "x86-64", features, 8, (8, 6), True))
    elif triple.startswith(("aarch64", "arm64")):
        targets.append(NEON._replace(triple=triple, cache_kb=APPLE_CACHE_KB if "apple" in triple else NEON.cache_kb))
    return [*targets, Target("generic", triple, "", "", 4, (8, 6), triple.startswith("x86_64"))]


def _chosen_target() -> Target:
    targets = {target.name: target for target in runnable_targets()}
    name = os.environ.get("DARKNETPY_SIMD", "").lower() or next(iter(targets))
    if name not in targets:
        raise DarknetError(f"DARKNETPY_SIMD={name}: this processor runs only {', '.join(targets)}; choose one of these")
    return targets[name]


TARGET = _chosen_target()
LANES = TARGET.lanes
