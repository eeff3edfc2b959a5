name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: .ci/run

  gpu:
    # Set the repository variable CUDA_RUNNER to the label of a runner with a GPU. Code from forks never runs there.
    if: vars.CUDA_RUNNER != '' && github.event_name == 'push'
    runs-on: ${{ vars.CUDA_RUNNER }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Install, and compile for this card
        run: |
          pip install ".[cuda13,test]" pytest-benchmark flashlib==0.4.0 flash-kmeans==0.3.1
          gpukm warm --arch "sm_$(nvidia-smi --id=0 --query-gpu=compute_cap --format=csv,noheader | tr -d .)"
      - run: ci/gpu build/results
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu-results
          path: build/results
