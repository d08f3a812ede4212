"""Finds a monitor's fields among a file's columns."""

from collections.abc import Iterable, Sequence

from ridgewatch.config import Monitor
from ridgewatch.errors import listed, loose, nearest
from ridgewatch.ingest.faults import BadInput


def match(fields: Iterable[str], names: Sequence[str]) -> dict[str, int]:
    """The position of each field that is there: under its own name, or else in another letter case."""
    places, plain = {}, [loose(name) for name in names]
    for field in fields:
        wanted = loose(field)
        found = [at for at, name in enumerate(names) if name == field] or [
            at for at, name in enumerate(plain) if name == wanted
        ]
        if len(found) > 1:
            raise BadInput(f"{len(found)} columns are called `{field}`; rename all but one")
        if found:
            places[field] = found[0]
    return places


def lacking(monitor: Monitor, names: Sequence[str], *, lenient: bool) -> tuple[list[str], list[str]]:
    """Sentences on the absent fields: those that the monitor cannot do without, and the others.

    For a `lenient` monitor, one of its `by` fields is enough, and of the others only the numbers that seem to
    be there under another name are mentioned.
    """
    places = match(monitor.fields, names)
    spare = [name for at, name in enumerate(names) if name and at not in places.values()]
    needed = {monitor.timestamp, monitor.date}
    needed.update(field for term in monitor.terms for field in (*term.categories, *term.numbers))
    needed -= monitor.defaults.keys()
    if not (lenient and places.keys() & set(monitor.by)):
        needed.update(monitor.by)
    if not places.keys() & set(monitor.outcomes):
        needed.update(monitor.outcomes[:1])

    grave: list[str] = []
    mild: list[str] = []
    for field in monitor.fields:
        if field not in places:
            near = nearest(field, spare)
            sentence = f"no column `{field}`" + (f" (nearest: {listed(near)})" if near else "")
            if field == monitor.timestamp:
                sentence = (
                    f"no time column: there is {sentence}. Name the right one with `timestamp:` "
                    "(and `date:`, if the day has its own), or take the rows in order with --in-order"
                )
            elif field in needed and not near and monitor.fields[field] == "feature":
                sentence += "; remove it from `features`, or give it a value in `defaults`"
            if field in needed:
                grave.append(sentence)
            elif not lenient or (near and monitor.fields[field] != "text"):
                mild.append(sentence)
    return grave, mild
