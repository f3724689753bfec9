units:
  # Its artifact names the attempt that made it. One in ten leaves a child behind that ignores TERM.
  - id: lead
    matrix: {n: range(4950)}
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
  - id: join
    needs: [lead, follow, locked]
    run: find -L "$MUSTER_IN" -name by -exec cat {} + > "$MARKS/joined.$$" && mv "$MARKS/joined.$$" "$MARKS/joined"
    retries: 9
