# Copy to .github/workflows/. Set the repository variable TCONFORM to where tconform comes from, as
# pip takes it: git+URL@REF.
name: tconform

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  TCONFORM: ${{ vars.TCONFORM }}
  SPECS: 4.42..latest

jobs:
  shard:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: pip install torch==2.13.0 "$TCONFORM"
      - run: tconform matrix "$SPECS" --shard "${{ matrix.shard }}/4" --out part
      - uses: actions/upload-artifact@v4
        if: always()
        with: { name: "part-${{ matrix.shard }}", path: part/results.json }

  merge:
    needs: shard
    if: always() && needs.shard.result != 'skipped'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: pip install "$TCONFORM" # merging needs no torch
      - uses: actions/download-artifact@v4
        with: { pattern: "part-*" }
      - run: tconform report part-* --out report && cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with: { name: report, path: report }

  nightly-gate:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: pip install torch==2.13.0 "$TCONFORM"
      - run: tconform gate git+https://github.com/huggingface/transformers@main --out report
      - if: always()
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with: { name: nightly-report, path: report }
