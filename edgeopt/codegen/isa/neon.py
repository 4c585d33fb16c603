"""AArch64, with or without the dot product instructions."""

from edgeopt.codegen.isa.primitives import Intrinsics, Processor

_HALF_PRODUCTS = "vpaddlq_s16(vmull_s8(vget_{0}_s8((int8x16_t)a), vget_{0}_s8((int8x16_t)b)))"
_LOW_BYTES = "vget_low_s8((int8x16_t)splat_bytes$(p))"
_DOT_PRODUCT = Intrinsics(
    "__aarch64__ && __ARM_FEATURE_DOTPROD",
    "arm_neon.h",
    {"dot_i8": "(u32x4)vdotq_s32((int32x4_t)c, (int8x16_t)b, (int8x16_t)a)"},
)
_BASE = Intrinsics(
    "__aarch64__",
    "arm_neon.h",
    {
        "fma": "(f32x4)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b)",
        "max": "(f32x4)vmaxq_f32((float32x4_t)a, (float32x4_t)b)",
        "min": "(f32x4)vminq_f32((float32x4_t)a, (float32x4_t)b)",
        "widen_i8": f"(u32x4)vmovl_s16(vget_low_s16(vmovl_s8({_LOW_BYTES})))",
        "nonzero": "vaddvq_u32(vbicq_u32((uint32x4_t){1, 2, 4, 8}, vceqzq_f32((float32x4_t)a)))",
        "dot_i8": f"c + (u32x4)vpaddq_s32(\n      {_HALF_PRODUCTS.format('low')},\n"
        f"      {_HALF_PRODUCTS.format('high')})",
    },
)

NEON = Processor(
    "neon",
    macro="__aarch64__",
    widths=(4, 1),
    registers=32,
    batch_rows=24,
    dot_flags="-march=armv8.2-a+dotprod",
    intrinsics={4: [_DOT_PRODUCT, _BASE]},
)
