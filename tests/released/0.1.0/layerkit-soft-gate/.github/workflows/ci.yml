name: CI

on: [push, pull_request]

permissions:
  contents: read

env:
  # layerkit is not on PyPI: never install it by its bare name.
  # The runner cannot reach your machine. Put a git URL here, as in git+https://HOST/layerkit.git.
  LAYERKIT_URL: "file:///path/to/layerkit"

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "layerkit @ ${LAYERKIT_URL:?}"
      - run: pip install -e ".[test,docs,dev]"
      - run: layerkit check .
      - run: pytest
      - run: ruff check . && ruff format --check . && mypy
      - run: sphinx-build -W docs docs/_build
