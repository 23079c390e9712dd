#!/bin/sh
# A hook for an agent, which is given the name of its event. At the start of a session it describes
# the sandbox. After a tool call it gives the denials that it has not given yet.
told=/.cofferdam/private/denials-told
count=0
[ -r "$told" ] && read -r count <"$told"
text=
if [ "$1" = SessionStart ]; then
    while IFS= read -r line; do text="$text$line\\n"; done </.cofferdam/about.md
else
    number=0
    while IFS= read -r line; do
        number=$((number + 1))
        [ "$number" -gt "$count" ] && [ "$number" -le $((count + 10)) ] && text="$text$line\\n"
    done </.cofferdam/denials
    echo "$number" >"$told"
fi
[ -z "$text" ] || printf '{"hookSpecificOutput":{"hookEventName":"%s","additionalContext":"%s"}}\n' "$1" "$text"
