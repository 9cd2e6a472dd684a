# Installs earlier releases from git's history, each with its own locked dependencies, and tests the upgrade from them.
install_release() {
    local commit=$1 folder=$2
    [[ ! -x $folder/.venv/bin/gateway ]] || return 0
    mkdir -p "$folder"
    git archive "$commit" | tar --extract --directory "$folder"
    uv venv --clear --python .venv/bin/python "$folder/.venv"
    uv pip install --python "$folder/.venv" --require-hashes --no-deps --requirement "$folder/requirements/runtime.txt"
    uv pip install --python "$folder/.venv" --no-deps "$folder"
}

export TEST_LAST_RELEASE=$CACHE/release-4692b42 # 0.2.0
export TEST_RELEASE_0010=$CACHE/release-92287a7 # 0.3.0, with schema 0010 of the records
install_release 4692b42 "$TEST_LAST_RELEASE"
install_release 92287a7 "$TEST_RELEASE_0010"
install_packages iproute2
npm_install tests/clients/vercel tests/agents

.venv/bin/pytest tests/release/test_{upgrade,upgrade_from_0010,old_examples,old_agents}.py "$@"
