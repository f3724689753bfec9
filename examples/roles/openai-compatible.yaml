# The judges are two models behind OpenAI-compatible servers, such as llama-server or vLLM. A URL is called from the
# worker. In a study an endpoint edits no files, so planner, coder and runner need an agent's command.
roles:
  default:
    run: >-
      codex exec --json --skip-git-repo-check --ephemeral --sandbox workspace-write
      --add-dir "$MUSTER_OUT" ${MUSTER_MEMORY:+--add-dir "$MUSTER_MEMORY"} -
  reviewer: &first
    model: first-model
    url: http://127.0.0.1:8080/v1
    # key_env: OPENAI_API_KEY        # the worker's variable that holds the key, if the server wants one
    context: 80KB # of files in the prompt: about three bytes for each token that the model can take
    # OpenAI's newer models take only `max_completion_tokens`. muster renames the field when a server asks for that.
    options: {max_tokens: 4000}
    # price: {input: 0.5, output: 2} # of a million tokens, for a server that reports no cost
    timeout: 20m
  analyst: *first
  critic: &panel [*first, {<<: *first, model: second-model, url: "http://127.0.0.1:8081/v1"}]
  blind: *panel
experiment:
  run: python3 code/main.py --stage {{stage}} --seed {{seed}}
  gpus: 1
  pilot: {matrix: {seed: range(2)}, timeout: 30m}
  main: {matrix: {seed: range(5)}, timeout: 8h}
