"""`tconform episodes`: tally the real faults of past releases that the suites catch."""

from argparse import Namespace

from packaging.version import Version

from tconform.commands.session import session
from tconform.errors import Unusable
from tconform.harness.specs import Release
from tconform.render.terminal import say
from tconform.selection import Expression
from tconform.selftest import episodes


def run(options: Namespace) -> int:
    chosen = episodes.load(options.names)
    options.family = options.family or list({f for episode in chosen for f in episode.families})
    with session(options) as current:
        survey, current.settings = current.survey, current.settings[:1]
        releases = sorted({r for e in chosen for r in (e.first_bad, *e.good_releases)}, key=Version)
        builds = current.builds([Release(Version(release)) for release in releases])
        subjects = dict(zip(releases, current.subjects(builds), strict=True))
        for release, subject in subjects.items():
            here = [e for e in chosen if release in (e.first_bad, *e.good_releases)]
            survey.only[subject] = {
                c.id
                for c in survey.checks
                if any(c.family in e.families and Expression(e.check).within(c.id) for e in here)
            }
        survey.complete(list(subjects.values()))
        if survey.problems:
            raise Unusable(next(iter(survey.problems.values())))

    caught = 0
    by_release = {release: survey.results[subject] for release, subject in subjects.items()}
    for episode in chosen:
        witness = episode.witness(by_release, survey.cases)
        caught += bool(witness)
        say(f"{episode.name} at {episode.first_bad}: {witness or 'MISSED'}")
    say(f"caught {caught} of {len(chosen)} episodes")
    return int(caught < len(chosen))
