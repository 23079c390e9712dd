{{- with .Values.autoscaling }}
{{- if .enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "cofferdam.name" $ }}
  labels: {{- include "cofferdam.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ include "cofferdam.name" $ }}
  minReplicas: {{ $.Values.replicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    {{- range $resource, $percent := pick . "cpu" "memory" }}
    - type: Resource
      resource:
        name: {{ $resource }}
        target:
          type: Utilization
          averageUtilization: {{ $percent }}
    {{- end }}
  {{- if not .scaleDown }}
  behavior:
    scaleDown:
      selectPolicy: Disabled
  {{- end }}
{{- end }}
{{- end }}
