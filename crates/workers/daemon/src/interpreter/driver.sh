# Runs each request in this one shell. language.rs describes the descriptors.

# An interrupt leaves every loop up to this one, and the shell goes on.
trap '[[ -n $__cofferdam_request ]] && __cofferdam_request= && __cofferdam_stopped=1 && continue 1000' INT

while { [[ -z ${__cofferdam_stopped-} ]] || echo >&4; } && IFS= read -r -d '' -u 3 __cofferdam_request; do
    __cofferdam_stopped=
    eval -- "$__cofferdam_request" 3<&- 4>&-
    __cofferdam_status=$?
    __cofferdam_request=
    if ((__cofferdam_status)); then
        printf '{"type":"error","name":"ExitStatus","value":"%d","traceback":""}\n' "$__cofferdam_status" >&4
    fi
    echo >&4
done
