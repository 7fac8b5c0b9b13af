# Turn it on with: .venv/bin/pre-commit install
# The hooks run the linters of ./scripts/test, at the same versions, when a file that they read has changed.
minimum_pre_commit_version: "4.4"
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: scripts/lint ruff --fix
        language: unsupported_script
        types: [python]
        require_serial: true
      - id: format
        name: ruff format
        entry: .venv/bin/ruff format
        language: unsupported_script
        types: [python]
      - id: mypy
        name: mypy
        entry: scripts/lint mypy
        language: unsupported_script
        files: ^(bench|devpod_spawner|manual|sandbox)/.*\.py$|^pyproject\.toml$
        pass_filenames: false
      - id: imports
        name: import-linter
        entry: scripts/lint imports
        language: unsupported_script
        files: ^devpod_spawner/.*\.py$|^pyproject\.toml$
        pass_filenames: false
      - id: biome
        name: Biome
        entry: scripts/lint biome
        language: unsupported_script
        files: \.(m?js|css)$|^biome\.jsonc$
        pass_filenames: false
      - id: actionlint
        name: actionlint
        entry: scripts/lint actionlint
        language: unsupported_script
        files: ^\.github/workflows/
        pass_filenames: false
