# Codex plays every role. It must be installed on the workers that take the agents' types, and be signed in there.
# With a key instead, add `secrets: [CODEX_API_KEY]` to each role. Name two models that your account has.
roles:
  # It may edit files and run commands, in its copy of the project and in its two folders.
  # With `--json`, receipts have its tokens. Codex reports no cost: for that, add `price: {input: …, output: …}`.
  # The same command can be a campaign's `propose`.
  default:
    run: >-
      codex exec --json --skip-git-repo-check --ephemeral --sandbox workspace-write
      --add-dir "$MUSTER_OUT" ${MUSTER_MEMORY:+--add-dir "$MUSTER_MEMORY"} -
    timeout: 1h
  # Judges only read, and print their answer.
  reviewer: &judge
    model: gpt-5.6-sol
    run: codex exec --json --skip-git-repo-check --ephemeral --sandbox read-only --model "$MUSTER_MODEL" -
    timeout: 20m
  critic: &panel [*judge, {<<: *judge, model: gpt-5.6-terra}]
  blind: *panel
experiment:
  run: python3 code/main.py --stage {{stage}} --seed {{seed}}
  gpus: 1
  pilot: {matrix: {seed: range(2)}, timeout: 30m}
  main: {matrix: {seed: range(5)}, timeout: 8h}
