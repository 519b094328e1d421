"""A search's answer in sentences: what to use, how sure that is, and what would settle it."""

import math
import shlex
import statistics
from collections.abc import Iterable, Iterator

from blacksmith.analysis.compare.statistics import image_margin, paired_sample
from blacksmith.common.facts import Advice, Candidate, Verdict
from blacksmith.common.settings.blocks import to_number
from blacksmith.common.settings.merging import flattened
from blacksmith.common.storage.store import Store
from blacksmith.common.words import counted
from blacksmith.sweeps.storage.search_folder import WINNER_FILE, Attempt, advised, advised_winner
from blacksmith.sweeps.storage.stored_search import StoredSearch

_CONFIDENCE = 0.95
_EDGE = 0.05  # of a range
_SCORED_BY = {
    "robust": "validation {} accuracy in %",
    "clean": "validation clean accuracy in %",
    "seconds": "training time in seconds",
}


def advice_of(search: StoredSearch, sweep: Store) -> Advice:
    """Return the answer of a search in the folder `sweep`, whether it has ended or not."""
    verdict, winner = advised_winner(search.attempts, search.statuses, search.goal)
    attempt = advised(search.attempts)
    if len(search.candidates) < 2:  # the budget ended before the defaults had a rival
        verdict = "unsettled"
    command = _command(search, sweep, attempt) if verdict == "unsettled" else None
    sentences = [_first_sentence(search, verdict, winner, command)]
    values = {} if winner is None else search.candidates[winner].values
    advice = Advice(
        cell=search.cell.name,
        verdict=verdict,
        values=values,
        command=command,
        sentences=sentences,
        defaults=search.values_of(None),
        labels=_labels(search, attempt),
        scored_by=_scored_by(search),
        candidates=list(_candidates(search)),
    )
    if attempt is not None and attempt.has_rival:
        trial = _Confirmation(search, attempt)
        advice.gain, advice.interval = trial.gain, trial.interval
        advice.sentences += [trial.other_side(winner), trial.finding(verdict), *trial.caveats()]
    else:
        advice.sentences.append(_without_a_rival(search, verdict))
    advice.sentences += [_collapses(search, attempt), *_other_attempts(search, attempt)]
    if winner is not None:
        advice.sentences += _edges(search, winner)
    if attempt is not None:
        advice.sentences.append(f"The advice as a sweep file: {search.store}/{WINNER_FILE}")
    return advice


def _labels(search: StoredSearch, attempt: Attempt | None) -> dict[str, str]:
    listed = attempt.listed() if attempt else ()
    numbers = {tuning: number for _, _, number, tuning in listed}
    return {tuning: search.values_text(number) for tuning, number in numbers.items()}


def _scored_by(search: StoredSearch) -> str:
    attacks = dict.fromkeys(candidate.score for candidate in search.candidates.values())
    return _SCORED_BY[search.goal.objective].format(" or ".join(attacks).replace("pgd", "PGD"))


def _candidates(search: StoredSearch) -> Iterator[Candidate]:
    ranks = {number: rank for rank, number in enumerate(search.ranking, 1)}
    scale = -1 if search.goal.objective == "seconds" else 100
    for number, candidate in search.candidates.items():
        result = search.results[number]
        runs = {seed: search.statuses.get(run_id) for seed, run_id in candidate.runs.items()}
        yield Candidate(
            number=number,
            values=flattened(search.values_of(number)),
            is_default=not candidate.values,
            state=result.state,
            score=None if result.score is None else scale * result.score,
            rank=ranks.get(number),
            outcomes={seed: run.outcome for seed, run in runs.items() if run},
        )


def _first_sentence(
    search: StoredSearch, verdict: Verdict, winner: int | None, command: str | None
) -> str:
    values = search.values_text(winner)
    defaults = f"the defaults: {values}" if values else "the defaults"
    if verdict != "unsettled":
        return f"Keep {defaults}." if winner is None else f"Use {values}."
    meanwhile = f"keep {defaults}" if winner is None else f"use {values}"
    return f"Not settled. Meanwhile, {meanwhile}. To settle it, run: {command}"


def _command(search: StoredSearch, sweep: Store, attempt: Attempt | None) -> str:
    """Return the command that ends the search, or that pays for the pairs which it lacks."""
    words = ["blacksmith", "run", str(sweep) if sweep.is_local else "YOUR_SWEEP_FILE"]
    if search.standing.has_ended:
        more = search.standing.runs_spent
        if attempt is not None and attempt.has_rival:
            more = 2 * attempt.judgement(search.statuses, search.goal).pairs_to_come
        words.append(f"search.budget={search.standing.runs_spent + more}")
    return shlex.join([*words, "--out", str(sweep)])


def _without_a_rival(search: StoredSearch, verdict: Verdict) -> str:
    if verdict == "keep":
        count = counted(len(search.candidates), "candidate")
        return f"They rank first among {count}, so no rival was worth testing on fresh seeds."
    if search.ranking and search.standing.has_ended:
        return "The budget ended before the defaults had a rival."
    if search.ranking:
        leader = search.ranking[0]
        values = search.values_text(leader) if search.candidates[leader].values else "the defaults"
        return f"The search has not ended. Its leader so far is #{leader}: {values}."
    if search.standing.has_ended:
        return "No candidate has a run that ended in health. Other ranges may hold one."
    return "The search has not ended, and no candidate has a score yet."


class _Confirmation:
    """An attempt's pairs of fresh runs, in points or in seconds saved."""

    def __init__(self, search: StoredSearch, attempt: Attempt) -> None:
        self._search = search
        self._attempt = attempt
        self._is_time = search.goal.objective == "seconds"
        scale = 1 if self._is_time else 100
        pairs = attempt.pairs(search.statuses, search.goal)
        self._tuned = [scale * tuned for tuned, _ in pairs]
        self._default = [scale * default for _, default in pairs]
        self.gain = scale * statistics.fmean(a - b for a, b in pairs) if pairs else None
        _, *ends, _ = attempt.judgement(search.statuses, search.goal)
        low, high = (scale * end if math.isfinite(end) else None for end in ends)
        self.interval = (low, high)
        self._digits = 2 if low is not None and high is not None and high - low < 2 else 1

    def other_side(self, advised_number: int | None) -> str:
        """Name the values that are not advised."""
        if advised_number is not None:
            return f"The defaults are {self._search.values_text(None)}."
        winner = self._attempt.winner
        return f"Their best rival is candidate #{winner}: {self._search.values_text(winner)}."

    def finding(self, verdict: Verdict) -> str:
        """Give the two means, the gain, and how far the true gain may lie from it."""
        name = f"candidate #{self._attempt.winner}"
        if self.gain is None:
            return f"No fresh seed has tested both {name} and the defaults yet."
        tuned, default = (abs(statistics.fmean(side)) for side in (self._tuned, self._default))
        sign, measure, unit = "%", f"{self._search.goal.test.name} accuracy", "points"
        if self._is_time:
            sign, measure, unit = " s", "of training", "seconds"
        found = (
            f"On {counted(len(self._tuned), 'fresh seed')}, {name} has "
            f"{tuned:.{self._digits}f}{sign} {measure} against the defaults' "
            f"{default:.{self._digits}f}{sign}, a gain of {self._signed(self.gain)} {unit}."
        )
        low, high = self.interval
        if low is None or high is None:
            return f"{found} That is too little evidence to tell a gain from seed noise."
        bounds = {
            "use": f"at least {self._signed(low)}",
            "keep": f"at most {self._signed(high)}",
            "unsettled": f"at least {self._signed(low)}, and likewise at most {self._signed(high)}",
        }
        return f"{found} With 95% confidence, the true gain is {bounds[verdict]}."

    def caveats(self) -> Iterator[str]:
        goal = self._search.goal
        if self.gain is None or self._is_time:
            return
        if goal.test.is_pgd:
            yield f"Warning: {goal.test.name} can flatter a model. Score the search by the cascade."
        runs = (self._search.runs.get(run_id) for run_id in self._attempt.tuned.values())
        images = min(r.images for run in runs if run for r in run.results if r.attack == goal.test)
        variance = paired_sample(self._tuned, self._default, images).image_variance
        if 0 < self.gain <= image_margin(variance, _CONFIDENCE):
            yield f"The gain is within the noise of {images} test images. Others may lack it."

    def _signed(self, amount: float) -> str:
        return f"{amount:+.{self._digits}f}"


def _collapses(search: StoredSearch, attempt: Attempt | None) -> str:
    statuses = search.statuses.items()
    ended = {run_id: run for run_id, run in statuses if run.outcome not in ("unfinished", "failed")}

    def share(run_ids: Iterable[str]) -> str:
        runs = [ended[run_id] for run_id in run_ids if run_id in ended]
        return f"{sum(run.has_collapsed for run in runs)} of {len(runs)}"

    parts = []
    if attempt is not None and attempt.has_rival:
        parts.append(f"{share(attempt.tuned.values())} fresh runs of candidate #{attempt.winner}")
    if attempt is not None:
        parts.append(f"{share(attempt.default.values())} fresh runs of the defaults")
    found = f"Collapses: {', '.join([*parts, f'{share(ended)} runs in all'])}."
    others = sum(run.is_lost and not run.has_collapsed for run in ended.values())
    return (
        f"{found} {counted(others, 'other run')} diverged or never became robust."
        if others
        else found
    )


def _other_attempts(search: StoredSearch, shown: Attempt | None) -> Iterator[str]:
    endings = {"use": "beat the defaults", "keep": "fell short", "unsettled": "was not settled"}
    for attempt in search.attempts:
        if attempt is not shown and attempt.has_rival:
            gain = _Confirmation(search, attempt).gain
            verdict = attempt.judgement(search.statuses, search.goal).verdict
            yield (
                f"Another attempt, with #{attempt.winner} on {counted(len(attempt.tuned), 'seed')} "
                f"of its own, {endings[verdict]}{'' if gain is None else f' (gain {gain:+.1f})'}."
            )


def _edges(search: StoredSearch, winner: int) -> Iterator[str]:
    space = flattened(search.settings.space)
    at_an_edge = []
    for key, value in search.candidates[winner].values.items():
        if f"{key}.low" not in space or not isinstance(value, int | float):
            continue
        low, high = (to_number(space[f"{key}.{end}"]) for end in ("low", "high"))
        scale = math.log if space.get(f"{key}.log") else float
        if low <= value <= high:
            place = (scale(value) - scale(low)) / (scale(high) - scale(low))
            # Nothing lies under 0, and no forge rate over 1.
            may_rise = not (high == 1 and "forge_rate" in key)
            if (place < _EDGE and low != 0) or (place > 1 - _EDGE and may_rise):
                at_an_edge.append(f"{key} ({low:g} to {high:g})")
    if at_an_edge:
        yield f"At the edge of its range, so a wider one may do better: {', '.join(at_an_edge)}."
