units:
  # Its artifact names the attempt that made it. One in ten leaves a child behind that ignores TERM.
  - id: lead
    matrix: {n: range(4946)}
    run: |
      me="$MUSTER_UNIT#$MUSTER_ATTEMPT"; echo "start $me" >> "$MARKS/log"
      [ $(({{n}} % 10)) != 0 ] || (trap '' TERM; exec setsid sleep 9999) &
      sleep 0.$((3 + {{n}} % 7))
      [ $(({{n}} % 50)) != 0 ] || head -c 1000000 /dev/urandom > "$MUSTER_OUT/large" || exit
      echo "$me" > "$MUSTER_OUT/by" && echo "end $me" >> "$MARKS/log"
    retries: 9
  - id: follow
    each: lead
    run: |
      me="$MUSTER_UNIT#$MUSTER_ATTEMPT"; echo "start $me" >> "$MARKS/log"
      read -r lead < "$MUSTER_IN/lead/by"; echo "saw $lead" >> "$MARKS/log"; sleep 0.6
      echo "$me" > "$MUSTER_OUT/by" && echo "end $me" >> "$MARKS/log"
    retries: 9
  # The kernel's lock is free only when every process of the last holder is gone.
  - id: locked
    matrix: {n: range(100)}
    locks: [one]
    run: |
      me="$MUSTER_UNIT#$MUSTER_ATTEMPT"; echo "start $me" >> "$MARKS/log"
      exec 9> "$MARKS/lock"; flock -n 9 || echo "overlap $me" >> "$MARKS/log"; sleep 1
      echo "$me" > "$MUSTER_OUT/by" && echo "end $me" >> "$MARKS/log"
    retries: 9
  # Two minutes of work in steps of half a second, each of which is saved. Then a large artifact.
  - id: long
    matrix: {n: range(8)}
    priority: 1
    checkpoint_every: 2s
    run: |
      me="$MUSTER_UNIT#$MUSTER_ATTEMPT"; echo "start $me" >> "$MARKS/log"
      cd "$MUSTER_CHECKPOINT"; step=$(cat step 2>/dev/null || echo 0)
      while [ $step -lt 240 ]; do
        sleep 0.5; step=$((step + 1)); echo "step $me" >> "$MARKS/log"; echo "METRIC done=$step step=$step"
        echo $step > draft && mv draft step
      done
      head -c 8000000 /dev/urandom > "$MUSTER_OUT/model" || exit
      echo "$me" > "$MUSTER_OUT/by" && echo "end $me" >> "$MARKS/log"
    retries: 9
  - id: join
    needs: [lead, follow, locked, long]
    run: find -L "$MUSTER_IN" -name by -exec cat {} + > "$MARKS/joined.$$" && mv "$MARKS/joined.$$" "$MARKS/joined"
    retries: 9
