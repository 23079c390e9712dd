{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "cofferdam.name" . }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "cofferdam.servers" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "cofferdam.servers" . | nindent 14 }}
      ports:
        - port: 8701
    {{- /* A rule with an empty list would let everyone in. */}}
    {{- with .Values.networkPolicy.clients }}
    - from: {{ toJson . }}
      ports:
        - port: 8700
    {{- end }}
  egress:
    - to:
        - podSelector:
            matchLabels: {{- include "cofferdam.servers" . | nindent 14 }}
      ports:
        - port: 8701
    - ports:
        - port: 53
          protocol: UDP
        - port: 53
          protocol: TCP
    {{- range .Values.networkPolicy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
