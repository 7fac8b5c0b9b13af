# For a tag such as v0.1.0: every test, then the images on ghcr.io, for amd64 and arm64, and a release with the wheel and the chart.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag is the package's version
        run: grep -Fx "__version__ = \"${GITHUB_REF_NAME#v}\"" devpod_spawner/__init__.py
      - name: Check that the changelog has its section
        run: grep -Fx "## ${GITHUB_REF_NAME#v}" CHANGELOG.md

  test:
    needs: version
    uses: ./.github/workflows/test.yml
    with:
      full: true

  build:
    needs: test
    strategy:
      fail-fast: false
      matrix:
        image: [hub, sshd, pytorch]
        arch: [amd64, arm64]
        include:
          - {image: pytorch-rocm, arch: amd64}
    runs-on: ${{ matrix.arch == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
      - name: Make room for the GPU libraries
        if: startsWith(matrix.image, 'pytorch')
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /opt/hostedtoolcache
      - &sign-in
        uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push
        env:
          IMAGE: ${{ matrix.image }}
          ARCH: ${{ matrix.arch }}
        run: scripts/build_images.py "$IMAGE" --arch "$ARCH" --registry "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" --push --no-join

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
      - *sign-in
      - name: Join the architectures under one tag
        run: scripts/build_images.py hub sshd pytorch pytorch-rocm --registry "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" --join-only
      - name: Package
        run: |
          pipx run build
          helm package chart --destination dist
      - name: Release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk -v heading="## ${GITHUB_REF_NAME#v}" '/^## / { within = ($0 == heading); next } within' CHANGELOG.md |
            sed "s|](docs/|]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/|g" > "$RUNNER_TEMP/notes.md"
          gh release create "$GITHUB_REF_NAME" dist/* --notes-file "$RUNNER_TEMP/notes.md" --verify-tag
