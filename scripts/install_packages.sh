#!/usr/bin/env bash
# Installs those of the named Debian packages that are missing, and says so first.
set -euo pipefail

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian or Ubuntu, so nothing is installed. The build needs your system's: $*"
  exit 0
fi

missing=()
for package in "$@"; do
  # A CMake, compiler or git from elsewhere will do.
  if [[ $package =~ ^(cmake|g\+\+|ninja-build|git)$ ]] && command -v "${package%-build}" >/dev/null; then continue; fi
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

echo "Installing with apt-get: ${missing[*]}"
as_root=()
if ((EUID != 0)); then
  command -v sudo >/dev/null || { echo "error: installing needs root or sudo" >&2; exit 2; }
  as_root=(sudo)
fi
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
