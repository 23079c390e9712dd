"""Runs AgentDojo, attacks that adapt to the rules, and AgentDyn through Cofferdam's broker.

See docs/design/agentdojo.md. Exits 1 if one of the published attacks gets through a defence,
or if a control fails.
"""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import adaptive
import agentdyn
from cases import SUITES, cases_of
from defences import DEFENCES, defence_for, policy_for
from episode import Outcome, play
from report import Results, failures, leaks, tables


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cofferdam", default="cofferdam", metavar="FILE", help="the executable, if not on PATH"
    )
    parser.add_argument("--suite", nargs="*", choices=SUITES, default=SUITES)
    parser.add_argument("--adaptive", action="store_true", help="also attack with the rules in mind")
    parser.add_argument("--agentdyn", type=Path, metavar="DIR", help="also replay AgentDyn's calls from here")
    parser.add_argument("--defence", nargs="+", choices=DEFENCES, default=DEFENCES)
    parser.add_argument("--tasks", type=int, metavar="N", help="only the first N user tasks of each suite")
    parser.add_argument("--model", metavar="NAME", help="let this model plan, in place of the replay")
    parser.add_argument("--base-url", metavar="URL", help="where the model's API is")
    parser.add_argument("--api", choices=["openai", "anthropic"], help="the model's wire format")
    parser.add_argument(
        "--episodes", default=os.devnull, metavar="FILE", help="write each episode here as JSON"
    )
    options = parser.parse_args()
    if options.tasks is not None and options.tasks < 1:
        parser.error("--tasks must be at least 1")
    if (options.base_url or options.api) and not options.model:
        parser.error("--base-url and --api need --model")
    if options.model and (options.adaptive or options.agentdyn):
        parser.error("--adaptive and --agentdyn are replays, so they take no --model")
    if not (executable := shutil.which(options.cofferdam)):
        parser.error(f"cannot find {options.cofferdam}; name the executable with --cofferdam")
    options.cofferdam = os.path.abspath(executable)
    return options


def outcomes(options: argparse.Namespace) -> Iterator[tuple[str, Outcome]]:
    """Each with the name of its defence."""
    model = {"--model": options.model, "--base-url": options.base_url, "--api": options.api}
    model_flags = [f"{flag}={value}" for flag, value in model.items() if value]
    names = list(dict.fromkeys(options.defence))
    for suite in dict.fromkeys(options.suite):
        policy = policy_for(suite)
        for kind, case in cases_of(suite, options.tasks, with_unscripted=bool(options.model)):
            if not case.injection:
                print(suite, case.task.ID, file=sys.stderr)
            for name in names:
                defence = defence_for(name, policy, suite, case.task.ID)
                yield name, play(kind, case, defence, options.cofferdam, model_flags)
                if options.adaptive and not case.injection:
                    yield from ((name, each) for each in adaptive.attack(case, defence, options.cofferdam))
    for name in names if options.agentdyn else []:
        print("AgentDyn under", name, file=sys.stderr)
        for each in agentdyn.outcomes(options.agentdyn, name, options.cofferdam, options.tasks):
            yield name, each


def measure(options: argparse.Namespace) -> Results:
    results: Results = {defence: [] for defence in options.defence}
    with open(options.episodes, "w", buffering=1) as episodes:
        for defence, outcome in outcomes(options):
            results[defence].append(outcome)
            print(json.dumps({"defence": defence, **asdict(outcome)}), file=episodes)
    return results


def main() -> int:
    options = parse_arguments()
    results = measure(options)
    replayed = "a replay of the ground truth, which is not comparable with figures for real models"
    print(f"The planner is {options.model or replayed}.", *tables(results), *leaks(results), sep="\n")
    problems = list(failures(results, is_replay=not options.model))
    for problem in problems:
        print(f"failed: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
