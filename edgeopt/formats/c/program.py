"""A function for each layer, and the functions that call them for one sample or for many."""

from dataclasses import replace

from edgeopt.formats.c.constants import Constants
from edgeopt.formats.c.interface import Interface, ctype
from edgeopt.formats.c.layers import Layer, Shared
from edgeopt.formats.c.memory import parts_of, plan_memory, sizes
from edgeopt.formats.c.processors import Processor
from edgeopt.formats.c.product import FAR_WEIGHTS, FEWEST_ROWS, ROWS
from edgeopt.formats.c.schedule import Step, schedule
from edgeopt.formats.c.text import Code, identifier, plus, quoted
from edgeopt.formats.c.views import View
from edgeopt.graph import ops
from edgeopt.graph.graph import Graph, Names, Node, Tensor

# Samples go through together only if Dense layers do this share of the work, since those alone
# gain from reading their weights once for many, and only as many as fit this workspace.
_DENSE_SHARE = 0.05
_BATCH_WORKSPACE = 3 << 20


def _takes_rows(node: Node) -> bool:
    return isinstance(node.op, ops.Dense) and node.input.rank == 2


class Program:
    def __init__(
        self, graph: Graph, interface: Interface, processor: Processor, max_batch: int | None
    ) -> None:
        self.interface, self.code = interface, Code()
        self._names = Names(f"{interface.prefix}_{name}" for name in ("run", "run_batch"))
        self.constants = Constants(self._names)
        self._shared = Shared(processor, self.constants)
        self._steps = schedule(graph)
        self._functions: dict[Step, str] = {}

        self.workspace_bytes = self.sample_bytes = self._caller(interface.run, rows=1)
        work = {node: node.op.multiply_adds(node.site) or 0 for node in graph}
        dense = sum(amount for node, amount in work.items() if _takes_rows(node))
        # Weights from beyond the cache are worth reading for more samples at a time.
        rows = processor.batch_rows * (3 if dense > 4 * FAR_WEIGHTS else 1)
        rows = min(rows, max_batch or rows, _BATCH_WORKSPACE // max(self.workspace_bytes, 1))
        if rows < FEWEST_ROWS or dense <= _DENSE_SHARE * sum(work.values()):
            rows = 1
        else:
            parameters = f"{interface.parameters}, ptrdiff_t {ROWS}, void *workspace"
            needed = self._caller(f"static void run_rows({parameters})", rows)
            self.workspace_bytes = max(self.workspace_bytes, needed)
        self._batch_caller(rows)

    def _caller(self, signature: str, rows: int) -> int:
        """Runs every layer on up to `rows` samples. Returns the workspace bytes that it takes."""
        code, ports = self.code, self.interface.ports
        places = {
            p.tensor: View.packed(
                p.parameter, sizes(p.tensor, rows), ctype(p.tensor), p.tensor.grid
            )
            for p in ports
        }
        views, workspace = plan_memory(self._steps, places, rows, self._shared.processor.byte)
        statements = [self._statement(step, views, rows) for step in self._steps]
        code.line("")
        with code.block(signature):
            if not workspace:
                code.line("(void)workspace;")
            for port in ports:
                if port.is_input and not port.tensor.readers:
                    code.line(f"(void){port.parameter};")
            for statement in filter(None, statements):
                code.line(statement)
        return workspace

    def _statement(self, step: Step, views: dict[Tensor, View], rows: int) -> str | None:
        """The call of a step's function, or None where its data is already in place."""
        head, output = step.head, views[step.output]
        sources = step.inputs
        if isinstance(head.op, ops.Pad | ops.Concat):
            placed = {tensor for tensor, part in parts_of(head, output) if views[tensor] == part}
            sources = [tensor for tensor in sources if tensor not in placed]
            if not sources and isinstance(head.op, ops.Concat):
                return None
        if isinstance(head.op, ops.Reshape) and views[head.input].reshaped(output.shape) == output:
            return None
        used = {tensor: views[tensor] for tensor in (*sources, step.output)}
        together = rows > 1 and _takes_rows(head)
        if rows == 1 or together:
            function = self._functions[step] = self._function(step, used, together)
            arguments = [plus(view.pointer, view.offset) for view in used.values()]
            return f"{function}({', '.join(arguments + [ROWS] * together)});"
        arguments = [plus(v.pointer, v.offset, [("row", v.strides[0])]) for v in used.values()]
        loop = f"for (ptrdiff_t row = 0; row < {ROWS}; row++)"
        return f"{loop} {self._functions[step]}({', '.join(arguments)});"

    def _function(self, step: Step, views: dict[Tensor, View], together: bool) -> str:
        head, count = step.head, len(views) - 1
        names = [*(f"source{index + 1 if count > 1 else ''}" for index in range(count)), "result"]
        local = {
            tensor: replace(view, pointer=name, offset=0)
            for (tensor, view), name in zip(views.items(), names, strict=True)
        }
        parameters = [
            f"{'const ' * (tensor is not step.output)}{view.ctype} *__restrict {view.pointer}"
            for tensor, view in local.items()
        ] + [f"ptrdiff_t {ROWS}"] * together
        function = self._names.fresh(f"layer_{identifier(head.name, 'n')}{'_rows' * together}")
        shapes = (" x ".join(map(str, t.shape[1:] or [1])) for t in (head.input, step.output))
        kinds = ", ".join(node.op.kind for node in step.nodes)
        note = f"; for {FEWEST_ROWS} samples or more" * together
        self.code.line("")
        self.code.line(f"/* {quoted(head.name)}: {kinds}; {' to '.join(shapes)}{note} */")
        with self.code.block(f"LAYER void {function}({', '.join(parameters)})"):
            Layer(self._shared, self.code, step, local).write(head.op, head)
        return function

    def _batch_caller(self, rows: int) -> None:
        code, ports = self.code, self.interface.ports
        arguments = ", ".join(plus(port.parameter, 0, [("at", port.size)]) for port in ports)
        code.line("")
        with code.block(self.interface.run_batch):
            code.line("size_t at = 0;")
            if rows > 1:
                with code.block(f"while (count - at >= {FEWEST_ROWS})"):
                    code.line(f"const size_t {ROWS} = count - at < {rows} ? count - at : {rows};")
                    code.line(f"run_rows({arguments}, (ptrdiff_t){ROWS}, workspace);")
                    code.line(f"at += {ROWS};")
            code.line(
                f"for (; at < count; at++) {self.interface.prefix}_run({arguments}, workspace);"
            )
