# Sourced by the other scripts, from the root of the checkout.

for python in python3 python3.11 python3.12 python3.13 python3.14 ""; do
    if [ -z "$python" ]; then
        echo "Python 3.11 or later is needed, and was not found." >&2
        exit 1
    fi
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        break
    fi
done

provision() {
    "$python" scripts/provision "$@"
}

PATH="$PWD/.venv/bin:$PWD/.tools/bin:$PATH"
# The tests and benchmarks start hundreds of processes, and each would compile the package again.
unset PYTHONDONTWRITEBYTECODE
