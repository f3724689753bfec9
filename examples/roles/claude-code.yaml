# Claude Code plays every role. It must be installed on the workers that take the agents' types, and be signed in
# there. With a key instead, add `secrets: [ANTHROPIC_API_KEY]` to each role.
roles:
  # It may edit files and run Python, in its copy of the project and in the folders that its prompt names.
  # With `--output-format json`, receipts have its tokens and its cost. `--max-budget-usd` would cap one turn.
  # The same command can be a campaign's `propose`.
  default:
    model: opus
    run: >-
      claude -p --model "$MUSTER_MODEL" --output-format json --no-session-persistence
      --permission-mode acceptEdits --allowedTools 'Bash(python3 *)'
      --add-dir "$MUSTER_OUT" "$MUSTER_IN" ${MUSTER_MEMORY:+"$MUSTER_MEMORY"} ${MUSTER_CONTEXT:+"$MUSTER_CONTEXT"}
    timeout: 1h
  # Judges only read, and print their answer.
  reviewer: &sonnet
    model: sonnet
    run: claude -p --model "$MUSTER_MODEL" --output-format json --no-session-persistence --tools Read,Glob,Grep
    timeout: 20m
  # Two models of one maker share blind spots. Prefer a second judge from codex.yaml or openai-compatible.yaml.
  critic: &panel [*sonnet, {<<: *sonnet, model: opus}]
  blind: *panel
experiment:
  run: python3 code/main.py --stage {{stage}} --seed {{seed}}
  gpus: 1
  pilot: {matrix: {seed: range(2)}, timeout: 30m}
  main: {matrix: {seed: range(5)}, timeout: 8h}
