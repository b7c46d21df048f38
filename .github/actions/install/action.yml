name: Install hipwheel
description: Puts one released version of hipwheel on PATH, after checking the hash of its wheel.

inputs:
  version:
    description: The version, such as 0.1.0.
    required: true
  sha256:
    description: The SHA-256 of that version's wheel. Give several, with spaces between them, for Linux and Windows.
    required: true
  url:
    description: The address of a folder with the wheels, in place of the release in this action's repository.
    required: false

runs:
  using: composite
  steps:
    - shell: bash
      env:
        VERSION: ${{ inputs.version }}
        SHA256: ${{ inputs.sha256 }}
        URL: ${{ inputs.url }}
        REPOSITORY: ${{ github.action_repository || github.repository }}
      run: bash "$GITHUB_ACTION_PATH/install.sh"
