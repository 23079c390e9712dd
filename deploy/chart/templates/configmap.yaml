apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cofferdam.name" . }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
data:
  policy.toml: {{ toJson .Values.policy }}
