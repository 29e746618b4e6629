"""Missed-optimisation remarks: what keeps each gather from being a view."""

from collections.abc import Sequence
from typing import NamedTuple

from anytile import ir
from anytile.errors import Location
from anytile.passes.affine import Affine, Box, Reason
from anytile.passes.views import RULES, Raiser, indexing_operations

# For the operations that the pass has no rule for.
_WITHOUT_A_RULE = {
    "load": "is read from memory",
    "atomic": "is read from memory",
    "for": "comes out of a loop",
    "while": "comes out of a loop",
    "if": "comes out of a branch",
    "or": "is an `or`, which is neither a stride nor a range",
    "not": "is a negation, which is neither a stride nor a range",
    "ne": "is a `!=`, which is not a range",
    "xor": "flips bits",
    "shr": "shifts bits out",
    "take": "picks lanes out of a tile",
}
_CARRIED = "a loop carries, and does not move by one step for all lanes"


class Remark(NamedTuple):
    """Reads as "the `part` depends on a value that `reason`", of the value made at `location`."""

    part: str  # "address" or "mask"
    reason: Reason
    location: Location | None


Causes = dict[tuple[Reason, Location | None], None]  # an ordered set


def find_remarks(function: ir.Function) -> dict[ir.Op, list[Remark]]:
    """For each access. One that is a gather only because a guard may fail has none."""
    raiser = Raiser(function, indexing_operations(function), speculates=True)
    raiser.run()
    blamed: dict[ir.Value, Causes] = {}
    found: dict[ir.Op, list[Remark]] = {}

    def blame(values: Sequence[ir.Value]) -> Causes:
        return {cause: None for x in values for cause in blamed.get(x, ())}

    def causes(op: ir.Op, position: int) -> Causes:
        """The earliest ones, which are those to mend."""
        result, earlier = op.results[position], {}
        if op.name in (*ir.ELEMENTWISE, "broadcast_in_dim", "reshape"):
            earlier = blame(op.operands)
        elif op.name == "if":
            earlier = blame([region.results[position] for region in op.regions])
        if isinstance(form := raiser.forms.get(result), Affine | Box):
            return {} if ir.is_uniform(form.rest) else earlier
        if not form and op.name in RULES:  # it was not asked
            return earlier
        reason = form or _WITHOUT_A_RULE.get(op.name, f"comes from `{op.name}`")
        return earlier or {(reason, op.location): None}

    def visit(block: ir.Block) -> None:
        for op in block.ops:
            for region in op.regions:
                carried = (x for x in region.params if not ir.is_uniform(x))
                blamed.update({x: {(_CARRIED, op.location): None} for x in carried})
                visit(region)
            if op.name in ir.ACCESSES:
                access = ir.Access.split(op.operands)[0]
                parts = dict.fromkeys(blame([access.offsets]), "address")
                parts = parts | dict.fromkeys(blame([access.mask]), "mask") | parts
                found[op] = [Remark(part, *cause) for cause, part in parts.items()]
                if ir.varying_axes(access.base):
                    found[op] = [Remark("address", "points into several arrays", None)]
            blamed.update(
                {x: causes(op, i) for i, x in enumerate(op.results) if not ir.is_uniform(x)}
            )

    visit(function.body)
    return found
