"""Read a git repository. Nothing here writes to a user's clone."""

import io
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from tconform.builds import trees
from tconform.builds.programs import run_tool
from tconform.support.cache import Verified, cache_folder
from tconform.support.errors import Unusable, presentable
from tconform.support.files import digest, write_whole

# All that a build is made from.
SOURCES = ("src/transformers", "transformers", "setup.py")
NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0"}
NO_UPKEEP = (
    "-c",
    "maintenance.auto=false",
    "-c",
    "gc.auto=0",
    "-c",
    "fetch.writeCommitGraph=false",
)


@dataclass(frozen=True)
class Repository:
    path: Path

    def commit_of(self, ref: str) -> str | None:
        """Return the commit that a ref names, if it names one."""
        asked = f"{ref}^{{commit}}\n".encode()
        answer = self._git("cat-file", "--batch-check", given=asked).decode().split()
        return answer[0] if answer[1:2] == ["commit"] else None

    def merge_base(self, one: str, other: str) -> str:
        try:
            return self._git("merge-base", one, other).decode().strip()
        except Unusable:  # git gives no reason
            raise Unusable(
                f"{one[:10]} and {other[:10]} have no common ancestor in {self.path}; if the clone "
                "is shallow, run `git fetch --unshallow --tags` in it"
            ) from None

    def changes(self, after: str, until: str) -> list[str]:
        """List the commits on the main line that change the build, oldest first."""
        options = ("--first-parent", "--reverse", f"{after}..{until}", "--", *SOURCES)
        return self._git("rev-list", *options).decode().split()

    def parents(self, sha: str) -> list[str]:
        return self._git("rev-parse", f"{sha}^@").decode().split()

    def title(self, sha: str) -> str:
        return self._git("log", "-1", "--format=%s", sha).decode(errors="replace").strip()

    def snapshot(self, sha: str) -> Verified:
        listing = {}
        for entry in self._git("ls-tree", "-rz", "--full-tree", sha, "--", *SOURCES).split(b"\0")[
            :-1
        ]:
            details, _, path = os.fsdecode(entry).partition("\t")
            _, kind, blob = details.split()
            if kind == "blob":
                listing[path] = blob
        if "src/transformers/__init__.py" in listing:  # which comes first, as it does in a folder
            kept = (path for path in listing if not path.startswith("transformers/"))
            listing = {path.removeprefix("src/"): listing[path] for path in kept}
        if "transformers/__init__.py" not in listing:
            raise Unusable(f"commit {sha[:10]} holds neither transformers/ nor src/transformers/")
        return trees.snapshot(listing, lambda paths: self._blobs([listing[p] for p in paths]))

    def _blobs(self, ids: list[str]) -> Iterator[bytes]:
        asked = "".join(f"{blob}\n" for blob in ids).encode()
        answers = io.BytesIO(self._git("cat-file", "--batch", given=asked))
        for blob in ids:
            size = answers.readline().split()[-1]
            if size == b"missing":
                raise Unusable(f"{self.path} lacks the object {blob}")
            yield answers.read(int(size) + 1)[:-1]

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        command = ("git", "-C", str(self.path), *NO_UPKEEP, *arguments)
        purpose = f"read the repository {self.path}"
        return run_tool(purpose, *command, given=given, environment=self._own_object_store)

    @cached_property
    def _own_object_store(self) -> dict[str, str]:
        """A partial clone fetches the objects that it lacks. Have those written to our cache."""
        question = ("git", "-C", str(self.path), "rev-parse", "--git-path", "objects")
        answer = run_tool(f"read the repository {self.path}", *question)
        theirs = (self.path / os.fsdecode(answer.removesuffix(b"\n"))).resolve()
        ours = cache_folder(f"remotes/{digest(str(theirs))}.objects/info").parent
        write_whole(ours / "info/alternates", os.fsencode(theirs) + b"\n")
        return NO_PROMPT | {"GIT_OBJECT_DIRECTORY": str(ours)}


def fetch(url: str, ref: str) -> tuple[Repository, str]:
    """Bring one commit of a remote into the cache, and return it."""
    folder = cache_folder("remotes") / digest(presentable(url))
    with FileLock(f"{folder}.lock"):
        try:
            run_tool("verify a repository", "git", "--git-dir", folder, "fsck", "--no-dangling")
        except Unusable:  # it is missing or damaged
            shutil.rmtree(folder, ignore_errors=True)
        run_tool("make a repository", "git", "init", "--quiet", "--bare", folder)
        command = ("git", "-C", str(folder), "fetch", "--quiet", "--no-write-fetch-head")
        purpose = f"fetch {ref} from {url}"
        repository = Repository(folder)
        if re.fullmatch("[0-9a-f]{7,39}", ref):  # a server resolves no abbreviation
            refs = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
            whole = ["--unshallow"] if (folder / "shallow").exists() else []
            run_tool(purpose, *command, *whole, "--", url, *refs, environment=NO_PROMPT)
        else:
            wanted, ref = f"+{ref}:refs/fetched", "refs/fetched"
            run_tool(purpose, *command, "--depth=1", "--", url, wanted, environment=NO_PROMPT)
        if sha := repository.commit_of(ref):
            return repository, sha
    raise Unusable(f"could not {purpose}: there is no such commit")
