{{- if .Values.seccomp.install }}
{{- $name := printf "%s-seccomp" (include "cofferdam.name" .) }}
{{- $profile := include "cofferdam.profile" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
data:
  {{ quote $profile }}: {{ .Files.Get "files/seccomp.json" | toJson }}
---
# A pod's own profile must be a file on its machine. This can write that one directory, and nothing else.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  labels: {{- include "cofferdam.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "cofferdam.selector" . | nindent 6 }}
      app.kubernetes.io/component: seccomp
  template:
    metadata:
      labels: {{- include "cofferdam.selector" . | nindent 8 }}
        app.kubernetes.io/component: seccomp
    spec:
      {{- include "cofferdam.placement" . | nindent 6 }}
      containers:
        - name: install
          {{- include "cofferdam.image" . | nindent 10 }}
          command: [tini, --, sh, -ec]
          args:
            - cp /profile/"$0" /installed/.new-"$HOSTNAME"; mv /installed/.new-"$HOSTNAME" /installed/"$0"; exec sleep infinity
            - {{ $profile }}
          resources:
            requests:
              cpu: 1m
              memory: 16Mi
            limits:
              memory: 32Mi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - name: profile
              mountPath: /profile
            - name: installed
              mountPath: /installed
      volumes:
        - name: profile
          configMap:
            name: {{ $name }}
        - name: installed
          hostPath:
            path: {{ .Values.seccomp.kubeletDirectory }}/seccomp/cofferdam
            type: DirectoryOrCreate
{{- end }}
