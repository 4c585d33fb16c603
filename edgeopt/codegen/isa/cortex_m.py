"""Cortex-M: scalar float, and pairs of 16-bit multiplies where it has the DSP extension."""

from edgeopt.codegen.isa.primitives import Intrinsics, Processor

_DSP = Intrinsics(
    "__ARM_FEATURE_SIMD32",
    "arm_acle.h",
    {
        "dot_i8": "(u32x1)__smlad(\n"
        "      __sxtb16((int32_t)(a >> 8)), __sxtb16((int32_t)(b >> 8)),\n"
        "      __smlad(__sxtb16((int32_t)a), __sxtb16((int32_t)b), (int32_t)c))"
    },
)

CORTEX_M = Processor(
    "cortex-m",
    macro="__thumb__",
    widths=(1,),
    registers=16,
    batch_rows=1,
    flags="-ffp-contract=fast",
    intrinsics={1: [_DSP]},
    chains=2,
)
