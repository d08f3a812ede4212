"""An incident in one sentence. It names no request and no tenant, since it also goes into metrics."""

from ridgewatch import words
from ridgewatch.engine.explaining.causes import Account
from ridgewatch.records import Cause, Incident, Unit, segment_label

NOTABLE_MIX = 0.15
SO_FAR, IN_ALL = "so far", "in all"


def subject(incident: Incident) -> str:
    """The segment, with the target where the unit alone would not tell."""
    name = segment_label(incident.segment) if incident.segment else incident.monitor
    return name if incident.target in (None, "latency", "cost", "failure") else f"{name}'s {incident.target}"


def comparison(change: float, unit: Unit | None) -> str:
    """Such as "31% slower"."""
    more, less = ("dearer", "cheaper") if unit == "usd" else ("slower", "faster")
    if change >= 3:
        return f"{words.number(round(1 + change, 1))} times {more}"
    return f"{words.percent(abs(change))} {more if change >= 0 else less}"


def movement(cause: Cause, unit: Unit) -> str:
    """Such as "21 → 29 ms per output token"."""
    (before, per), (after, _) = (
        words.rate_parts(value, unit, cause.term) for value in (cause.before, cause.after)
    )
    shared = after.partition(" ")[2]
    return f"{before.removesuffix(' ' + shared)} → {after} {per}"


def drift(incident: Incident, account: Account) -> str:
    unit = incident.unit or "s"
    opening = f"{subject(incident)} is {comparison(account.change, unit)} than its requests explain"
    if account.form == "tail":
        verb = "cost" if unit == "usd" else "take"
        share, factor = words.percent(account.tail_share), words.number(round(account.tail_factor, 1))
        return f"{opening}: {share} of them {verb} about {factor} times what they should"
    if account.form == "slice":
        cause = account.causes[0]
        amounts = " → ".join(words.amount(value, unit) for value in (cause.before, cause.after))
        return f"{opening}, all of it in {cause.term}: {amounts} per request"
    if not account.causes:
        return opening
    if account.form == "whole":
        return f"{opening}, across the board: {movement(account.causes[0], unit)}"
    return f"{opening}: {' and '.join(movement(cause, unit) for cause in account.causes[:2])}"


def failure(incident: Incident, observed: float, expected: float) -> str:
    text = f"{subject(incident)} fails {words.percent(observed)} of its requests"
    text += f", where they explain {words.percent(expected)}"
    sliced = [cause for cause in incident.causes if cause.term != words.INTERCEPT]
    return text + "".join(f", mostly in {cause.term} ({words.percent(cause.after)})" for cause in sliced)


def extrapolation(incident: Incident, complaint: str) -> str:
    share = words.percent(incident.change)
    return f"{share} of {subject(incident)}'s requests go unjudged: they have {complaint}"


def spend(incident: Incident) -> str:
    dearer = comparison(incident.change, "usd")
    text = f"{subject(incident)}'s requests are {dearer} than usual at the same prices"
    moved = (
        f": {c.term} {words.number(c.before)} → {words.number(c.after)} per request"
        for c in incident.causes[:1]
    )
    return text + "".join(moved)


def accepted(drift: Incident, lasted: float) -> str:
    state = "failing more" if drift.unit == "log_odds" else comparison(drift.change, drift.unit)
    still = f"{subject(drift)} is still {state} after {words.duration(lasted)}"
    return f"{still}: this is now its baseline, not a recovery"


def creep(incident: Incident, change: float, seconds: float) -> str:
    state = comparison(change, incident.unit)
    return f"{subject(incident)} has become {state} over {words.duration(seconds)}, too slowly to page"


def silence(incident: Incident) -> str:
    since = f"{incident.started_at:%F %R} UTC"
    return f"{subject(incident)} has had no requests since {since}, when it usually has some"


def circumstances(incident: Incident) -> str:
    """What follows the finding: the traffic mix, and the nearest deploy."""
    text = ""
    if incident.split and abs(incident.split.mix) >= NOTABLE_MIX and incident.kind != "spend":
        way = "heavier requests add another" if incident.split.mix > 0 else "lighter requests take off"
        text += f" ({way} {words.percent(abs(incident.split.mix))})"
    if deploy := incident.deploy:
        gap = (incident.started_at - deploy.at).total_seconds()
        when = f"{words.duration(gap)} after" if gap >= 90 else "with"
        text += f"; it began {when} {f'deploy {deploy.text}' if deploy.text else 'a deploy'}"
    return text


def so_far(incident: Incident) -> str:
    if not incident.excess or incident.excess <= 0:
        return ""
    size = {
        "usd": f"{words.amount(incident.excess, 'usd')} extra",
        "s": f"{words.duration(incident.excess)} of extra waiting",
        "log_odds": f"{incident.excess:,.0f} extra failures",
    }[incident.unit or "s"]
    return f"; {size} {IN_ALL if incident.resolved_at else SO_FAR}"
