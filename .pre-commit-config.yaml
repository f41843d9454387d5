# Every hook runs from .venv, so the versions are those in scripts/requirements.txt.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
      - id: lint
        name: types and import rules
        entry: scripts/lint
        language: system
        types_or: [python, toml]
        pass_filenames: false
