"""Tally the real faults of past releases that the suites catch."""

from argparse import Namespace

from packaging.version import Version

from tconform.builds.specs import Release
from tconform.cli.options import session_for
from tconform.render.terminal import say
from tconform.support.errors import Unusable
from tconform.support.expression import Expression
from tools import episode_table


def run(options: Namespace) -> int:
    chosen = episode_table.load(options.names)
    options.family = options.family or list({f for episode in chosen for f in episode.families})
    with session_for(options) as current:
        current.select()
        runner, current.settings = current.runner, current.settings[:1]
        releases = sorted({r for e in chosen for r in (e.first_bad, *e.good_releases)}, key=Version)
        builds = current.builds([Release(Version(release)) for release in releases])
        subjects = dict(zip(releases, current.subjects(builds), strict=True))
        for release, subject in subjects.items():
            here = [e for e in chosen if release in (e.first_bad, *e.good_releases)]
            runner.only[subject] = {
                c.id
                for c in runner.checks
                if any(c.family in e.families and Expression(e.check).within(c.id) for e in here)
            }
        runner.complete(list(subjects.values()))
        if runner.problems:
            raise Unusable(next(iter(runner.problems.values())))

    caught = 0
    by_release = {release: runner.results[subject] for release, subject in subjects.items()}
    for episode in chosen:
        witness = episode.witness(by_release, runner.cases)
        caught += bool(witness)
        say(f"{episode.name} at {episode.first_bad}: {witness or 'MISSED'}")
    say(f"caught {caught} of {len(chosen)} episodes")
    return int(caught < len(chosen))
