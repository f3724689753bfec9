#!/bin/sh
# Plays every role of a study well. A file beside it that is named after a task is run first.
prompt=$(cat)
echo "$MUSTER_UNIT" >>"$MARKS/turns"
# shellcheck source=/dev/null
[ ! -e "$MUSTER_TASK.sh" ] || . "./$MUSTER_TASK.sh"
case $MUSTER_TASK-$MUSTER_STAGE in
draft-* | revise-* | scale_up-*) printf -- '---\nhypothesis: It helps.\nsuccess_criteria: [{metric: acc, op: ">", threshold: 0.5}]\n---\n' >plan.md ;;
implement-* | fix-* | debug-*) mkdir -p code && echo 'echo METRIC acc=0.9' >code/main.sh ;;
code_review-*) echo '{"blockers": []}' ;;
analyse-pilot) echo '{"decision": "continue"}' ;;
analyse-main) echo '{"decision": "stop", "self_rating": 9}' >"$MUSTER_OUT/answer.json" ;;
critique-*) echo "Having read ${#prompt} {characters}: {\"verdict\": \"finish_ok\"}. That is all." ;;
blind_review-*) echo '{"rating": 7, "weaknesses": ["<img src=x> is small"]}' ;;
*) echo '{"decision": "approve"}' ;;
esac
