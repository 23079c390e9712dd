{{- if not .Values.secretName }}
{{- $name := include "cofferdam.name" . }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
data:
  {{- /* Older SDKs accept only a key of this shape. */}}
  COFFERDAM_API_KEY: {{ $earlier.COFFERDAM_API_KEY | default (printf "e2b_%s" (randBytes 32 | sha256sum | trunc 40) | b64enc) }}
  COFFERDAM_CLUSTER_KEY: {{ $earlier.COFFERDAM_CLUSTER_KEY | default (randBytes 32 | b64enc) }}
{{- end }}
