#!/usr/bin/env bash
# action.yml describes the variables. The program is unpacked only once its wheel has passed the check.
set -euo pipefail

fail() {
    echo "::error::$1"
    exit 1
}

[[ $VERSION =~ ^[0-9][0-9a-z.]*$ ]] || fail "The input 'version' must be a version such as 0.1.0."
case $RUNNER_OS-$RUNNER_ARCH in
Linux-X64) platform=manylinux_2_28_x86_64 program=hipwheel ;;
Windows-X64) platform=win_amd64 program=hipwheel.exe ;;
*) fail "hipwheel has no wheel for $RUNNER_OS on $RUNNER_ARCH." ;;
esac

wheel=hipwheel-$VERSION-py3-none-$platform.whl
url=${URL:-$GITHUB_SERVER_URL/$REPOSITORY/releases/download/hipwheel-v$VERSION}
folder=$RUNNER_TEMP/hipwheel-$VERSION
mkdir -p "$folder"
curl --fail --silent --show-error --location --retry 3 --output "$folder/$wheel" -- "${url%/}/$wheel" ||
    fail "$wheel could not be downloaded."

found=$(sha256sum <"$folder/$wheel" | cut -c 1-64)
grep --quiet --ignore-case --word-regexp "$found" <<<"$SHA256" ||
    fail "$wheel has the SHA-256 $found, which the input 'sha256' does not list."

unzip -p "$folder/$wheel" "hipwheel-$VERSION.data/scripts/$program" >"$folder/$program"
chmod +x "$folder/$program"
"$folder/$program" --version
echo "$folder" >>"$GITHUB_PATH"
