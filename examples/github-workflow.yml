# Copy to .github/workflows/, and set TCONFORM below. It is written here, and not in a repository
# variable, because pull requests from forks get none of those.
name: tconform

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  TCONFORM: git+URL@REF # where tconform comes from, as pip takes it
  # A pull request checks the release that you want to move to against the one that you use.
  BASELINE: "4.57"
  CANDIDATE: latest
  NIGHTLY: git+https://github.com/huggingface/transformers@main
  UV_TORCH_BACKEND: cpu

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with: { python-version: "3.15", activate-environment: true, enable-cache: true, prune-cache: false }
      - run: uv pip install torch==2.16.0 "$TCONFORM"
      - if: github.event_name == 'pull_request'
        run: tconform gate "$CANDIDATE" --baseline "$BASELINE" --out report
      - if: github.event_name != 'pull_request'
        run: tconform gate "$NIGHTLY" --out report
      - if: always()
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with: { name: report, path: report }
