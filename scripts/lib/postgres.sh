# shellcheck shell=bash
# A throwaway PostgreSQL on loopback.

# PostgreSQL refuses to run as root. Its user may be unable to enter the current folder.
as_postgres_owner() {
    if ((EUID == 0)); then
        (cd / && setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups "$@")
    else
        "$@"
    fi
}

# start_postgres [SERVER OPTION...]: exports a superuser's URL as SKILLKEY_TEST_POSTGRES.
# The server stops when the script ends.
start_postgres() {
    local folder password port
    need initdb psql
    folder=$(mktemp -d /tmp/skillkey-postgres.XXXXXX)
    on_exit rm -rf "$folder"
    password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
    echo "$password" >"$folder/password"
    ((EUID != 0)) || chown -R nobody "$folder"
    as_postgres_owner initdb --pgdata "$folder/data" --no-sync --no-locale --encoding UTF8 \
        --username postgres --auth password --pwfile "$folder/password" >/dev/null

    # Ports below the kernel's ephemeral range, where only another server can be in the way.
    for port in $(shuf -i 20000-32000 -n 5); do
        if as_postgres_owner pg_ctl start --silent --pgdata "$folder/data" --log "$folder/log" \
            --options "-h 127.0.0.1 -p $port -k '' -c max_connections=300 $*"; then
            on_exit as_postgres_owner pg_ctl stop --silent --pgdata "$folder/data" --mode immediate
            export SKILLKEY_TEST_POSTGRES=postgres://postgres:$password@127.0.0.1:$port/postgres
            return
        fi
    done
    die "PostgreSQL did not start: $(tail -n 5 "$folder/log")"
}
