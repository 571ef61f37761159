"""What `earpy learn` prints."""

import click
import msgspec

from earpy.cli.summary import masked
from earpy.core.readings import Quality
from earpy.kit.learn import DOUBTFUL_ERROR, POOR_ERROR, Errors, Verdict

MOST_ROWS = 20
VERDICTS = {
    "good": f"Good: the mean errors of time and power are under {DOUBTFUL_ERROR:.0%}.",
    "doubtful": f"Doubtful: a mean error is {DOUBTFUL_ERROR:.0%} or more, about as large as a slowdown limit.",
    "poor": f"Poor: a mean error is {POOR_ERROR:.0%} or more. The policy min_energy needs no model.",
    "unknown": "Its error is unknown: it could project none of the settings of the programs that were left out.",
}


class Learnt(msgspec.Struct, frozen=True, kw_only=True):
    version: int = 1
    model: str
    source: str
    quality: Quality | None
    samples: int
    errors: Errors
    verdict: Verdict
    programs: dict[str, Errors]
    path: str | None
    notes: list[str]


def print_learnt(learnt: Learnt, *, as_json: bool) -> None:
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(learnt)))
        return
    source = f"{learnt.source} ({learnt.quality})" if learnt.quality else learnt.source
    click.echo(f"{learnt.model}: {learnt.samples} samples of {len(learnt.programs)} programs, from {source}")
    rows = list(learnt.programs.items())
    if len(rows) > MOST_ROWS:
        rows = sorted(rows, key=lambda row: -(row[1].energy or 0))[:MOST_ROWS]
    which = "" if len(rows) == len(learnt.programs) else f" (the worst {MOST_ROWS})"
    click.echo(f"Mean error of projections from the default setting, on programs left out of the fit{which}:\n")
    rows = [(masked(name, "?"), errors) for name, errors in rows]
    rows.append(("all", learnt.errors))
    width = max(len("program"), *(len(name) for name, _ in rows))
    click.echo(f"{'program':<{width}} {'time':>7} {'power':>7} {'energy':>7} {'worst':>7}  projected")
    for name, errors in rows:
        shares = (errors.time, errors.power, errors.energy, errors.worst)
        cells = " ".join(f"{'-':>7}" if share is None else f"{share:7.1%}" for share in shares)
        click.echo(f"{name:<{width}} {cells}  {errors.projected} of {errors.asked}")
    click.echo(f"\n{VERDICTS[learnt.verdict]}")
    for line in [*([f"Stored in {learnt.path}"] if learnt.path else []), *learnt.notes]:
        click.echo(line)
