apiVersion: v1
kind: Service
metadata:
  name: {{ include "cofferdam.name" . }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "cofferdam.servers" . | nindent 4 }}
  ports:
    - name: api
      port: {{ .Values.service.port }}
      targetPort: api
---
# It leads a new pod to any other, which then tells it of the rest.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cofferdam.name" . }}-nodes
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
spec:
  publishNotReadyAddresses: true
  selector: {{- include "cofferdam.servers" . | nindent 4 }}
  ports:
    - name: nodes
      port: 8701
      targetPort: nodes
