# ./scripts/test for each pull request and each push to main. The release runs it too, with the slow tests.
name: Test

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:
    inputs:
      full:
        description: Run the slow tests too
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  fast:
    name: Linters, and tests without a cluster
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: ./scripts/test --fast

  cluster:
    name: Tests on Kubernetes
    needs: fast
    runs-on: ubuntu-24.04
    timeout-minutes: ${{ inputs.full && 240 || 90 }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the upgrade test starts from an earlier commit
          persist-credentials: false
      - name: Make room for the sandbox
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /opt/hostedtoolcache
      - run: ./scripts/test ${{ inputs.full && '--full' || '' }}
      - name: Collect the sandboxes' logs
        if: failure()
        run: sudo sh -c 'cd /var/opt/devpod-sandbox && tar --create --gzip --file /tmp/logs.tar.gz ./*/logs'
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs
          path: /tmp/logs.tar.gz
          retention-days: 7
