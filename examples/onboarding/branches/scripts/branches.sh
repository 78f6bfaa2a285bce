#!/usr/bin/env bash
set -euo pipefail

git -c "http.extraHeader=Authorization: Bearer ${FORGE_TOKEN:?}" \
    ls-remote --heads https://code.forge.example/git/handbook
