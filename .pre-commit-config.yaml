# The tools are those in .venv, so a commit is checked by the versions that the lint extra gives.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude --fix --exit-non-zero-on-fix
        language: system
        types_or: [python, pyi, jupyter]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi, jupyter, markdown]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: &source ^(pipeline/|storage/|cluster_configs/|pyproject\.toml)
        pass_filenames: false
      - id: lint-imports
        name: import contracts
        entry: .venv/bin/lint-imports
        language: system
        files: *source
        pass_filenames: false
