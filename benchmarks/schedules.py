"""The default short training schedule against the papers' full one, on three models a paper.

    python -m benchmarks.schedules FOLDER [hyperons | phase-transitions] [--workers N]

Both schedules get the same data and the same first weights. Finished models are kept in FOLDER,
so a stopped run resumes at the next one.
"""

import argparse
from pathlib import Path

from nsml.cli.output import progress_bars
from nsml.papers.workers import default_workers, run_jobs


class Comparison:
    """Runs a job (schedule, cell) in the experiment of that schedule."""

    def __init__(self, paper, populations, folder):
        self.experiments = {
            name: paper.Experiment(populations, settings, folder / name)
            for name, settings in (("short", paper.SHORT), ("full", paper.FULL))
        }

    def __call__(self, job, progress):
        schedule, cell = job
        return self.experiments[schedule](cell, progress)


def hyperons(progress):
    from nsml.papers.hyperons import experiment
    from nsml.papers.hyperons.populations import load_populations

    def scores(result):
        return {"accuracy": result.test.accuracy, "DDB accuracy": result.transfer.accuracy}

    # One model for each kind of input and each noise level.
    cells = [experiment.cells(*cell)[0] for cell in (("L0", 5), ("RL1", 10), ("R2", 10))]
    return experiment, load_populations(experiment.FULL.count, progress), cells, scores


def phase_transitions(progress):
    from nsml.papers.phase_transitions import experiment
    from nsml.papers.phase_transitions.populations import load_populations

    def scores(result):
        return {"ROC AUC": result.scores.auc, "EOS4 efficiency": result.scores.efficiency[3]}

    cells = [experiment.Cell(noise, 10) for noise in (1, 2, 3)]
    return experiment, load_populations(experiment.FULL.count, progress), cells, scores


PAPERS = {"phase-transitions": phase_transitions, "hyperons": hyperons}


def compare(name, folder, workers):
    with progress_bars() as progress:
        paper, populations, cells, scores = PAPERS[name](progress)
        comparison = Comparison(paper, populations, folder / name)
        jobs = [(schedule, cell) for cell in cells for schedule in comparison.experiments]
        results = run_jobs(comparison, jobs, workers=workers, progress=progress)
    results = dict(zip(jobs, results, strict=True))
    print(f"\n{name}: {paper.SHORT.epochs} epochs against {paper.FULL.epochs}\n")
    print("| Model | Score | Short (%) | Full (%) | Short - full (points) |\n|---|---|---|---|---|")
    for cell in cells:
        short, full = (scores(results[schedule, cell]) for schedule in ("short", "full"))
        for score in short:
            ours, theirs = 100 * short[score].value, 100 * full[score].value
            print(f"| {cell.name} | {score} | {ours:.2f} | {theirs:.2f} | {ours - theirs:+.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("paper", nargs="?", choices=PAPERS)
    parser.add_argument("--workers", type=int, default=default_workers())
    arguments = parser.parse_args()
    for name in [arguments.paper] if arguments.paper else PAPERS:
        compare(name, arguments.folder, arguments.workers)
