#!/usr/bin/env bash
set -euo pipefail

git -c "http.extraHeader=Authorization: Bearer ${FORGE_TOKEN:?}" \
    ls-remote --heads https://git.forge.example/acme/handbook.git
