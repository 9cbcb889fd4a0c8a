# Copy to .github/workflows/kernels.yml. It expects warpgauge in third_party/warpgauge (a submodule will do),
# your fixtures in fixtures/, and a report from the GPU runner in baseline.csv.
name: kernels
on: pull_request
permissions:
  contents: read
env:
  WARPGAUGE: third_party/warpgauge/build/warpgauge

jobs:
  cpu:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - run: third_party/warpgauge/scripts/build.sh
      - name: Hold the fixtures against the reference
        run: '"$WARPGAUGE" validate fixtures --junit cpu.xml'
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: cpu
          path: cpu.xml

  gpu:
    # A fork's code must not run on your machine. A fork can edit this file, so also require approval for its workflows.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - run: third_party/warpgauge/scripts/build.sh
      - name: Check the kernels
        run: '"$WARPGAUGE" validate fixtures --require-gpu --junit gpu.xml --dump failures'
      - name: Time the kernels
        run: '"$WARPGAUGE" bench softmax --impl tuned --csv new.csv'
      - name: Gate on the baseline
        run: '"$WARPGAUGE" compare baseline.csv new.csv --markdown compare.md'
      - name: Write the summary and the report
        if: always() && hashFiles('compare.md') != ''
        run: |
          cat compare.md >> "$GITHUB_STEP_SUMMARY"
          "$WARPGAUGE" report baseline.csv new.csv -o report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu
          path: |
            gpu.xml
            new.csv
            report.html
            failures
