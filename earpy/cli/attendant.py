"""What a scheduler's plugin starts for a step: `python -m earpy.cli.attendant`, with the arguments of `main`."""

import os
import sys
from pathlib import Path

from earpy.cli.common import load_users_config
from earpy.cli.job_request import complete_request, prepare_for_numpy
from earpy.cli.outputs import Outputs, deliver_part
from earpy.config.node_range import short_name
from earpy.runtime.description import Options, as_text, parse_step
from earpy.runtime.recollection import default_path


def main(
    name: str, started_s: str, first_application: str, group: str, node: str, config_path: str, title: str = ""
) -> None:
    prepare_for_numpy()
    from earpy.runtime.attendant import Attendant, ScheduledStep

    if not (step := parse_step(name)):
        return
    parent_pid = int(name.partition(":")[0])
    attendant = Attendant(
        ScheduledStep(
            step, parent_pid, float(started_s), int(first_application), group or None, node or None, as_text(title)
        )
    )
    # Nothing is written to the home folder of a user who has asked for nothing.
    recalls = os.environ.get("EARPY_RECOLLECTION", "").lower() == "on"
    request = complete_request(Options(recollection_path=default_path() if recalls else None), Outputs())
    place, text = f"job {step.job}, step {step.step}, on {node or short_name(None)}", ""
    try:
        config, notes = load_users_config(Path(config_path) if config_path else None)
        is_reported = recalls or request.outputs != Outputs()
        if results := attendant.attend(config, request.options, notes + request.notes, is_reported=is_reported):
            text = deliver_part(results, request.outputs, place)
    except Exception as error:
        attendant.wait_for_the_end()
        if request.outputs != Outputs():
            text = f"earpy: {place} has no report, because earpy failed: {type(error).__name__}: {error}"
    attendant.answer(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
