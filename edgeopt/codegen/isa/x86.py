"""x86-64, with AVX2 or AVX-512."""

from dataclasses import replace

from edgeopt.codegen.isa.primitives import Intrinsics, Processor


def _x86(bits: int, guard: str, **bodies: str) -> Intrinsics:
    """`@` is the prefix of this width's functions; `A`, `B` and `C` are arguments as integers."""
    prefix = "_mm" if bits == 128 else f"_mm{bits}"
    spelt = {}
    for name, body in bodies.items():
        for argument in "ABC":
            body = body.replace(f"{{{argument}}}", f"(__m{bits}i){argument.lower()}")
        spelt[name] = body.replace("@", prefix)
    return Intrinsics(guard, "immintrin.h", spelt)


_FLOATS = {"fma": "@_fmadd_ps(a, b, c)", "max": "@_max_ps(a, b)", "min": "@_min_ps(a, b)"}
_NONZERO = "(uint32_t)@_movemask_ps(@_cmp_ps(a, @_setzero_ps(), _CMP_NEQ_UQ))"
_VNNI = "(u32x$)@_dpbusd_epi32({C}, {A}, {B})"
# Even and odd bytes as 16-bit values: the one instruction that takes bytes would saturate.
_PAIRS = (
    "c + (u32x$)@_madd_epi16(@_srli_epi16({A}, 8), @_srai_epi16({B}, 8))\n"
    "    + (u32x$)@_madd_epi16(@_srli_epi16(@_slli_epi16({A}, 8), 8),\n"
    "                          @_srai_epi16(@_slli_epi16({B}, 8), 8))"
)


# Saturating, so only the lower bound needs a step of its own.
_WHOLE = "@_maskz_cvtusepi32_epi8({0}, @_maskz_cvtps_epi32({0}, relu$(a)))"
_FOUR_BYTES = "(__m128i)splat_bytes$(p)"


def _widening(convert: str, load: str) -> dict[str, str]:
    return {f"widen_{kind}8": f"(u32x$){convert.format(kind)}{load})" for kind in "iu"}


_INTRINSICS = {
    # The masked forms are the same instructions; the plain ones draw a false warning from g++ 12.
    16: [
        _x86(
            512,
            "__AVX512F__",
            fma=_FLOATS["fma"],
            max="@_maskz_max_ps(0xFFFF, a, b)",
            min="@_maskz_min_ps(0xFFFF, a, b)",
            nonzero="@_cmp_ps_mask(a, @_setzero_ps(), _CMP_NEQ_UQ)",
            store_u8=f"_mm_storeu_si128((__m128i *)p, {_WHOLE.format('0xFFFF')})",
            **_widening("@_maskz_cvtep{}8_epi32(0xFFFF, ", "_mm_loadu_si128((const __m128i *)p)"),
        ),
        _x86(512, "__AVX512VNNI__", dot_u8=_VNNI),
        _x86(512, "__AVX512BW__", dot_u8=_PAIRS),
    ],
    8: [
        _x86(256, "__FMA__", **_FLOATS, nonzero=_NONZERO),
        _x86(256, "__AVX512VNNI__ && __AVX512VL__", dot_u8=_VNNI),
        _x86(
            256, "__AVX512VL__", store_u8=f"_mm_storel_epi64((__m128i *)p, {_WHOLE.format('0xFF')})"
        ),
        _x86(256, "__AVXVNNI__", dot_u8=_VNNI.replace("_epi32", "_avx_epi32")),
        _x86(
            256,
            "__AVX2__",
            dot_u8=_PAIRS,
            narrow="_mm_storel_epi64((__m128i *)p, @_castsi256_si128(@_permutevar8x32_epi32(\n"
            "      @_shuffle_epi8({A}, @_set1_epi32(0x0C080400)), @_set1_epi64x(4LL << 32))))",
            **_widening("@_cvtep{}8_epi32(", "_mm_loadl_epi64((const __m128i *)p)"),
        ),
    ],
    4: [
        _x86(128, "__FMA__", **_FLOATS, nonzero=_NONZERO),
        _x86(128, "__AVX512VNNI__ && __AVX512VL__", dot_u8=_VNNI),
        _x86(128, "__AVX2__", dot_u8=_PAIRS, **_widening("@_cvtep{}8_epi32(", _FOUR_BYTES)),
    ],
}


AVX2 = Processor(
    "avx2",
    macro="__AVX2__",
    widths=(8, 4, 1),
    registers=16,
    batch_rows=48,
    flags="-mavx2 -mfma",
    dot_flags="-mavxvnni",
    intrinsics=_INTRINSICS,
    byte="uint8_t",  # x86 multiplies unsigned bytes by signed ones
)
AVX512 = replace(
    AVX2,
    name="avx512",
    macro="__AVX512BW__",
    flags="-mavx512f -mavx512vl -mavx512bw -mfma",
    dot_flags="-mavx512vnni",
    widths=(16, 8, 4, 1),
    registers=32,
)
