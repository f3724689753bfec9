"""Drives a study as AutoResearch's supervisor, agents and tools do, through the script in the engine's place.

Usage: autoresearch_agent.py ENGINE PROJECT_ROOT
"""

import hashlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

ENGINE = sys.argv[1]
ROOT = Path(sys.argv[2]).resolve()
PLAN = '---\nhypothesis: "It learns."\nsuccess_criteria:\n  - metric: f1\n    threshold: ">= 0.7"\n    why: "Enough."\n---\n'
PROGRAM = 'import json\nprint("training")\nprint(json.dumps({"f1": 0.75}))\n'


def call(verb: str, *flags: str, stdin: str = "", code: int = 0) -> subprocess.CompletedProcess[str]:
    argv = [sys.executable, ENGINE, verb, "--project-root", str(ROOT), *flags]
    ran = subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False)
    assert ran.returncode == code, ran
    return ran


def ask(verb: str, *flags: str, stdin: str = "", code: int = 0) -> Any:
    return json.loads(call(verb, *flags, stdin=stdin, code=code).stdout)


def write(name: str, text: str) -> None:
    (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    (ROOT / name).write_text(text)


def review(unit: str) -> None:
    report = f"---\nmodel: m\nmodel_identity: m-1\nunit: {unit}\ncycle: 0\nblockers_count: 0\n---\n- [C1] CPU | status: satisfied\n"
    ask("record-review-report", "--unit", unit, "--cycle", "0", stdin=report)
    assert (ROOT / "review.md").read_text() == report


def run(unit: str) -> None:
    """Runs code that crashes, mends it, and then writes a summary and a receipt of its own."""
    command = ["--unit", unit, "--", sys.executable, str(ROOT / "code/main.py"), "--stage", "pilot"]
    assert ask("execute-run", *command, code=9)["status"] == "rejected"
    write("code/main.py", PROGRAM)
    review(ask("execute-run", *command, code=4)["unit"])
    ran = call("execute-run", *command)
    reply = json.loads(ran.stdout)
    assert reply["result"] == "completed" and "training" not in ran.stderr, ran
    assert reply["attempt"].endswith("attempt-2.log") and "training" in (ROOT / reply["attempt"]).read_text()
    assert reply["execution_event_hash"] in (ROOT / "workflow_events.jsonl").read_text()
    for name in ("summary.md", f"run_artifacts/{unit}/summary.md", f"run_receipts/{unit}.json"):
        write(f"results/{name}", "by the runner")


def criticise(unit: str) -> None:
    report = f"- unit: {unit}\n- cycle: 0\n- verdict: finish_ok\n- required_next_focus: n/a\n"
    write("critic.md", report)
    critics = [
        {"role": model, "model_identity": model, "status": "ok", "verdict": "finish_ok"} for model in "ab"
    ]
    digest = hashlib.sha256(report.encode()).hexdigest()
    receipt = {
        "schema_version": 1,
        "unit": unit,
        "cycle": 0,
        "artifact_sha256": digest,
        "verdict": "finish_ok",
        "critics": critics,
    }
    ask("record-critic-receipt", stdin=json.dumps(receipt))


def carry_out(unit: str, kind: str) -> str:
    """Does a unit's work, and returns the verb that ends it."""
    if kind == "planning":
        write("plan.md", PLAN)
    elif kind == "coding":
        write("code/main.py", "raise SystemExit(9)\n")
    elif kind == "review":
        review(unit)
    elif kind == "run":
        run(unit)
    elif kind == "result-analysis":
        write(
            "state.md",
            "- key_findings: f1 is 0.75\n- next_focus: n/a\n- phase_2_skipped_reason: a sanity check\n",
        )
    elif kind == "critic":
        criticise(unit)
    elif kind == "blind-review":
        write("blind_review.md", "- Reviewer Count: 2\n- Average Rating: 6.5/10\n")
    return f"after-{kind}" if kind in ("result-analysis", "critic", "blind-review") else "complete"


def main() -> None:
    # The supervisor checks and starts the study before the idea is there, beside what its monitor writes.
    write("results/monitor_state.json", "{}")
    call("verify-close", code=5)
    ask("init", "--max-cycles", "2")
    write("idea.md", "Does it learn?\n")
    write("idea_provenance.json", "theirs")
    ask("init", "--max-cycles", "2")
    call("verify-close", code=1)
    assert call("claim", "--worker", "coordinator", "--prompt").stdout.startswith("next_unit = spawn_agents")
    while "<promise>AUTORESEARCH_DONE</promise>" not in (prompt := call("next-prompt").stdout):
        unit, kind = (line.split(" = ")[1] for line in prompt.splitlines()[:2])
        verb = carry_out(unit, kind)
        assert ENGINE in prompt and f" {verb} --project-root " in prompt, prompt
        assert ask(verb, "--unit", unit)["status"] == "ok"
    assert ask("claim", "--worker", "w")["reason"] == "queue_drained"
    ask("verify-close")


main()
