"""A search in words and tables, as `policy.yaml`, and as one page to send to a colleague."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from detaug.augment import policy_yaml
from detaug.augment.describe import policy_notes, policy_rows
from detaug.augment.search_space import summary
from detaug.detection.data.checks.findings import counted
from detaug.detection.evaluation.scores import PROTOCOLS
from detaug.detection.evaluation.statistics import BETTER
from detaug.detection.experiments.search.result import SearchResult
from detaug.detection.experiments.search.run import POLICY, REPORT
from detaug.detection.outputs import first_writable, is_writable, write
from detaug.detection.reports import comparison as words
from detaug.detection.reports.comparison_page import iou_plot, learning_curves, sample_pictures
from detaug.detection.reports.headlines import data_title
from detaug.detection.reports.html import render
from detaug.detection.reports.plots import Line, gain_plot, line_plot
from detaug.detection.reports.scores import points
from detaug.detection.reports.tables import ReportTable
from detaug.detection.training.folder import locked

log = logging.getLogger(__name__)

_LISTED_TRIALS = 100


def write_search(folder: Path, outcome: SearchResult) -> None:
    """A policy file that its owner has edited stays."""
    with locked(folder):
        for name, document in ({POLICY: outcome.policy} | outcome.finalist_files).items():
            path, text = folder / name, policy_yaml(document)
            if is_writable(path, "search"):
                write(path, text, "search")
            elif path.is_file() and path.read_bytes() != text.encode():
                log.warning(
                    f"{path} differs from the search's result. Delete it to have that back."
                )
        write(report := first_writable(folder / REPORT, "search"), search_page(outcome), "search")
    log.info(f"The policy is in {folder / POLICY}, and the report in {report}.")


def verdicts(outcome: SearchResult) -> list[str]:
    if not (verified := outcome.verification):
        return _confirmed(outcome)
    name, file = verified.comparison.rows[1].arm.name, outcome.leaders_file
    what = f"{name} is baseline with {summary(outcome.leader[0])}"
    what += (
        f", and is in {POLICY}."
        if outcome.found
        else f". It is in {file}, and {POLICY} is baseline."
    )
    model = f"A detector trained with {verified.ahead.arm.name} is in {verified.model.name}."
    return [*words.verdicts(verified.comparison), what, model]


def tables(outcome: SearchResult) -> list[ReportTable]:
    verified = outcome.verification
    return [
        confirmation_table(outcome),
        *([words.summary_table(verified.comparison)] if verified else []),
    ]


def _confirmed(outcome: SearchResult) -> list[str]:
    point, gain = outcome.leader
    seeds = counted(outcome.plan.seeds, "fresh seed")
    figures = f"{points(gain.mean, '+')} mAP on {seeds}"
    if gain.interval:
        figures += f" (95% interval {' to '.join(points(end, '+') for end in gain.interval)})"
    if not outcome.found:
        sentences = [
            f"No finalist beat baseline, so {POLICY} is baseline.",
            f"The best ({summary(point)}) scored {figures}. It is in {outcome.leaders_file}.",
        ]
    else:
        claim = "is ahead of baseline, but not clearly"
        if gain.verdict == BETTER:
            claim = "is better than baseline"
        elif gain.mean <= 0:
            claim = "is kept because its trials and the prior favour it, but was not confirmed"
        sentences = [
            f"The searched policy {claim}: {figures}.",
            f"It is baseline with {summary(point)}.",
            "Measure it on the validation split, which the search never saw: run the same "
            "command with --verify.",
        ]
    if (fair := outcome.gain_after_choosing) is not None:
        sentences.insert(
            1, f"Allowing for having chosen the best finalist, expect {points(fair, '+')}."
        )
    if guessed := [name for name in point if name in outcome.untested]:
        sentences.append(f"No trial used {' or '.join(guessed)}, so that choice is the prior's.")
    if max(np.mean(row.maps) for row in outcome.confirmation.rows) < words.UNTRAINED_MAP:
        sentences.append("These runs learned almost nothing. Train longer before searching.")
    return sentences


def confirmation_table(outcome: SearchResult) -> ReportTable:
    plan, split = outcome.plan, outcome.folds.split
    title = (
        f"Confirmation: {PROTOCOLS[outcome.config.eval.metric]}, {plan.steps:,} steps, "
        f"{counted(plan.seeds, 'fresh seed')}"
    )
    note = (
        f"Out of 100. Each seed is scored on about {len(outcome.folds.parts[-1]):,} images of "
        f"{split.name} that it did not train on and that no trial was scored on. An interval "
        "covers the luck of seeds and of those images, not other data or longer training. The "
        "finalists were chosen before these runs."
    )
    return replace(words.summary_table(outcome.confirmation), title=title, note=note)


def search_page(outcome: SearchResult) -> str:
    comparison, plan, config = outcome.confirmation, outcome.plan, outcome.config
    gains = {row.arm.name: gain for row, gain in comparison.gains() if gain}
    provenance = outcome.policy["provenance"]
    return render(
        "search.html",
        title=f"A search for augmentation on {data_title(config.data.path or Path())}",
        subtitle=words.setting_of(comparison),
        verdicts=verdicts(outcome),
        summaries=tables(outcome)[::-1],
        untested=outcome.untested,
        gains=gain_plot(gains, "gain in mAP"),
        policy=ReportTable(
            POLICY,
            ["when", "operation", "chance", "amount"],
            policy_rows(outcome.policy),
            " ".join(policy_notes(outcome.policy)),
            text_columns=4,
        ),
        policy_text=policy_yaml(outcome.policy),
        method=outcome.method,
        plan=plan,
        held_out=len(outcome.folds.parts[0]),
        importance=outcome.importance and gain_plot(outcome.importance, "change in a trial's mAP"),
        progress=_progress(outcome),
        trials=_trials_table(outcome),
        breakdowns=[
            table
            for breakdown in ("per_class", "by_size")
            for table in words.breakdown_tables(comparison, breakdown)
        ],
        iou_plot=iou_plot(comparison),
        map_curves=learning_curves(comparison, "map", "held-out mAP", 100),
        loss_curves=learning_curves(comparison, "loss", "training loss", 1),
        samples={row.arm.name: sample_pictures(row) for row in comparison.rows},
        facts=ReportTable(
            "",
            ["setting", "value"],
            [
                [key.replace("_", " "), str(value)]
                for key, value in provenance.items()
                if not isinstance(value, dict | list)
            ],
            text_columns=2,
        ),
    )


def _progress(outcome: SearchResult) -> str:
    rewards = 100 * np.array(outcome.trial_gains)
    numbers = np.arange(len(rewards))
    lines = {
        "each trial": Line(numbers, rewards),
        "best so far": Line(numbers, np.maximum.accumulate(rewards)),
        "baseline": Line(numbers[[0, -1]], rewards[[0, 0]]),
    }
    return line_plot({"": lines}, "trial", "gain in held-out mAP")


def _trials_table(outcome: SearchResult) -> ReportTable:
    slots, gains = outcome.plan.trial_slots, outcome.trial_gains
    ranked = sorted(range(len(slots)), key=lambda number: -gains[number])
    rows = [
        [
            str(number),
            summary(outcome.entries[slots[number]].point),
            points(outcome.result(slots[number])["reward"]),
            points(gains[number], "+"),
        ]
        for number in ranked[:_LISTED_TRIALS]
    ]
    note = f"The best {_LISTED_TRIALS}; --json lists all." * (len(slots) > _LISTED_TRIALS)
    header = ["trial", "policy", "held-out mAP", "gain"]
    return ReportTable("Trials, best first", header, rows, note, 2)
