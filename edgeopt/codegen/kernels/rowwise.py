"""The two kernels that need a whole row, or two: softmax, and bilinear resizing."""

from contextlib import ExitStack
from dataclasses import dataclass

from edgeopt.codegen.isa.primitives import call
from edgeopt.codegen.kernels.loops import Kernel, LoopNest
from edgeopt.codegen.text import Code, number, plus


@dataclass(frozen=True)
class Softmax(Kernel):
    """Along the last axis. A NaN reaches every output through the sum."""

    width: int

    def emit(self, code: Code) -> None:
        nest, width = LoopNest(code, self), self.width
        channels, outer = nest.shape[-1], range(len(nest.shape) - 1)
        with nest.loops([1] * len(nest.shape), outer):
            code.line(f"const float *const in = {nest.corner(self.source)};")
            code.line(f"float *const out = {nest.corner(self.output)};")
            code.line("float top = in[0], sum = 0.0f;")
            code.line(
                f"for (int c = 0; c < {channels}; c++) top = {call('max', 1, 'top', 'in[c]')};"
            )
            with code.loop("c", channels, width) as c:
                power = call("exp", width, call("load", width, plus("in", 0, [(c, 1)])) + " - top")
                code.line(call("store", width, plus("out", 0, [(c, 1)]), power) + ";")
            code.line(f"for (int c = 0; c < {channels}; c++) sum += out[c];")
            code.line("const float share = 1.0f / sum;")
            code.line(f"for (int c = 0; c < {channels}; c++) out[c] *= share;")


@dataclass(frozen=True)
class Resize(Kernel):
    """Bilinear, on NHWC views of their own sizes. Positions are worked out in whole numbers."""

    width: int
    method: str

    def emit(self, code: Code) -> None:
        source, output, width = self.source, self.output, self.width
        with ExitStack() as stack:
            indices = [stack.enter_context(code.loop("n", output.shape[0]))]
            for axis, name in (1, "y"), (2, "x"):
                old, new = source.shape[axis], output.shape[axis]
                indices.append(stack.enter_context(code.loop(name, new)))
                # The position in the source is `at / unit`.
                step, start, unit = {
                    "linear": (2 * old, old - new, 2 * new),
                    "corners": (old - 1, 0, max(new - 1, 1)),
                    "asymmetric": (old, 0, new),
                }[self.method]
                at = plus(str(start), 0, [(indices[-1], step)])
                code.line(f"const ptrdiff_t {name}_at = {at} < 0 ? 0 : {at};")
                code.line(f"const ptrdiff_t {name}0 = {name}_at / {unit};")
                code.line(f"const ptrdiff_t {name}1 = {name}0 < {old - 1} ? {name}0 + 1 : {name}0;")
                code.line(
                    f"const float {name}_share = (float)({name}_at % {unit}) / {number(unit)};"
                )
            indices.append(stack.enter_context(code.loop("c", output.shape[-1], width)))
            for row in "01":
                for column in "01":
                    point = zip(
                        (indices[0], "y" + row, "x" + column, indices[3]),
                        source.strides,
                        strict=True,
                    )
                    value = call("load", width, plus(source.pointer, source.offset, point))
                    code.line(f"const f32x{width} v{row}{column} = {value};")
                code.line(f"const f32x{width} v{row} = v{row}0 + (v{row}1 - v{row}0) * x_share;")
            address = plus(output.pointer, output.offset, zip(indices, output.strides, strict=True))
            code.line(call("store", width, address, "v0 + (v1 - v0) * y_share") + ";")
