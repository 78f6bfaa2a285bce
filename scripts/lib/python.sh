# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets cache.
# Virtualenvs in the cache, one for each content of a requirements file.

# need_python REQUIREMENTS: puts a virtualenv with those packages first on PATH.
need_python() {
    local folder
    need python3
    folder=$cache/python-$({ python3 --version && cat "$1"; } | sha256sum | cut -c1-12)
    if [[ ! -e $folder/complete || ! -x $folder/bin/python3 ]]; then
        say "Installing $1 into $folder"
        python3 -m venv --clear "$folder"
        "$folder/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
        touch "$folder/complete"
    fi
    PATH=$folder/bin:$PATH
}
