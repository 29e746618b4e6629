"""Puts tile operations in place of the emitter's work by threads, where a kernel cannot tell.

That is so if all threads make the same calls, and touch their arrays otherwise only to fill them.
The arrays of all the threads then become one fragment.
"""

from collections.abc import Iterator

from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer, Storage
from anytile.tilelang._language.builder import Builder
from anytile.tilelang._language.moves import fill
from anytile.tilelang._language.threads import names_threads


def use_equivalents(builder: Builder) -> None:
    """Works on the kernel that has just been traced."""
    launch, fragments = builder.kernel, {local: x for (local, _), x in builder.fragments.items()}
    if not fragments or len(fragments) < len(builder.fragments):  # an array has two layouts
        return
    changes = dict(builder.equivalents)
    for statement in tree.walk(launch.body):
        if isinstance(statement, tree.Allocate) and statement.storage in fragments:
            changes[statement] = [tree.Allocate(fragments[statement.storage].data)]
        elif (store := _filling(statement)) and store.storage in fragments:
            with builder.inside(changes.setdefault(statement, [])):
                fill(fragments[store.storage], store.value)

    def changed(body: tree.Body) -> tree.Body:
        return [y for x in body for y in changes.get(x, [tree.with_bodies(x, changed)])]

    body = changed(launch.body)
    deciding = [x for s in _leading_to(body, [*fragments.values()]) for x in s.expressions()]
    has_atomic = any(x.op == "atomic" for x in tree.unfolded(*deciding))  # each thread makes one
    is_uniform = not (has_atomic or names_threads(launch, *deciding))
    if is_uniform and tree.leaves(body).isdisjoint(fragments):
        launch.body[:] = body


def _filling(statement: tree.Statement) -> tree.Store | None:
    """The store of an operation that gives every element of a vector one constant."""
    if not isinstance(statement, tree.Lanes) or statement.kind != "tile":
        return None
    match statement.axes, statement.body:
        case [axis], [tree.Store(target=target, value=value) as store] if value.is_constant:
            root = store.storage.root
            is_whole = root.shape == (axis.size,) and target is root._load([axis.index()])
            return store if is_whole and type(store) is tree.Store else None
    return None


def _leading_to(body: tree.Body, fragments: list[Buffer]) -> Iterator[tree.Statement]:
    """The statements that touch the fragments, and the loops and branches around those."""
    storages: set[Storage] = {x.data for x in fragments}
    return (x for x in tree.walk(body) if not storages.isdisjoint(tree.leaves([x])))
